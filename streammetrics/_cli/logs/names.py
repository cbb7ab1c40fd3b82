"""Finding the user's column names among a log's, in any case and spacing."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Sequence

from streammetrics._cli.logs.block import LogError
from streammetrics._errors import brief

_SPACING = re.compile(r"[\s_\ufeff]+")
_MOST_LISTED = 100


def fold(name: str) -> str:
    # numpy's savetxt puts "# " before the header.
    return _SPACING.sub("", unicodedata.normalize("NFKC", name)).casefold().lstrip("#")


def locate(names: Sequence[str], existing: Sequence[str]) -> dict[str, list[int]]:
    """The positions that each name may stand for. An exact spelling beats any other."""
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(existing):
        positions.setdefault(fold(name), []).append(position)
    found = {}
    for name in names:
        if similar := positions.get(fold(name)):
            found[name] = [position for position in similar if existing[position].strip() == name] or similar
    return found


def resolve(names: Sequence[str], existing: Sequence[str]) -> list[int]:
    """The one position of each name."""
    found = locate(names, existing)
    if len(found) < len(names):
        raise unknown_column(names, existing)
    for name in names:
        if len(found[name]) > 1:
            twins = brief([existing[position] for position in found[name]])
            raise LogError(f"{brief(name)} could mean any of the columns {twins}. Rename one of them")
    return [found[name][0] for name in names]


def unknown_column(names: Sequence[str], existing: Sequence[str]) -> LogError:
    found = locate(names, existing)
    name = next(name for name in names if name not in found)
    listed = [column.strip() for column in existing[:_MOST_LISTED]]
    message = f"there is no column {brief(name)}. The columns are {', '.join(map(brief, listed)) or 'none'}"
    if len(existing) > len(listed):
        message += f" and {len(existing) - len(listed):,} more"
    for column in listed:
        if name in map(str.strip, column.split(",")):
            quoted = brief(f'"{column}"')
            return LogError(f"{message}. A name with a comma goes in two pairs of quotes, as in {quoted}")
    nearest = difflib.get_close_matches(name, [column[:200] for column in listed], 1)
    return LogError(message + (f". Did you mean {brief(nearest[0])}?" if nearest else ""))
