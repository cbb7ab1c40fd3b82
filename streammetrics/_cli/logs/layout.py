"""Working out a text log's format from its first lines and the columns that the user named."""

from __future__ import annotations

import io
import itertools
import re
from typing import Any, TypeAlias

from streammetrics._cli.logs.block import NOT_UTF8, LogError, undecodable
from streammetrics._cli.logs.delimited import SEPARATORS, Delimited, split
from streammetrics._cli.logs.jsonlines import JsonLines, load_record
from streammetrics._cli.logs.names import locate, unknown_column
from streammetrics._cli.logs.nested import Path, holds, paths_in, resolve_paths

Parser: TypeAlias = Delimited | JsonLines

MOST_TITLE_LINES = 1000
_MOST_HEADER_LINES = 5
_FEWEST_TO_JUDGE = 3
_JSON_ARRAY = re.compile(rb"\s*\[\s*\{")
_FOREIGN = {
    b"PK\x03\x04": "a ZIP archive or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x1f\x8b": "compressed, and cannot be followed as it grows",
    b"PAR1": "Parquet, which cannot be compressed or followed as it grows",
}


def find_layout(data: bytes, names: list[str], *, patient: bool) -> tuple[Parser, int] | None:
    """The parser for a log that starts with these whole lines, and where its rows start.

    None means that there is too little to tell. If `patient`, more lines may come, so that a few
    without the named columns are not yet an error.
    """
    for start, kind in _FOREIGN.items():
        if data.startswith(start):
            raise LogError(f"it is {kind}. Logs are CSV, TSV or JSON Lines; eval also reads gzip and Parquet")
    if _JSON_ARRAY.match(data):
        raise LogError("it is one JSON array. Put one object on each line, as `jq -c '.[]'` does")
    raw = list(itertools.islice(io.BytesIO(data), MOST_TITLE_LINES + 1))
    lines = [line.decode(errors="surrogateescape") for line in raw]
    nearest: tuple[int, int, list[str]] = (0, 0, [])
    has_objects = False
    for index, line in enumerate(lines):
        if line.lstrip().startswith("{"):  # a record, or a note above a header
            has_objects = True
            continue
        stop = _header_end(lines, index)
        for separator in SEPARATORS:
            fields = split("".join(lines[index:stop]), separator)
            found = len(locate(names, fields))
            if found == len(names):
                return Delimited(names, separator, fields), sum(map(len, raw[:stop]))
            if (found, len(fields)) > nearest[:2]:
                nearest = (found, len(fields), fields)
    if has_objects:
        parser = _find_paths(data, names, patient)
        return None if parser is None else (parser, 0)
    found, width, fields = nearest
    filled = sum(bool(line.strip()) for line in lines)
    if not filled or (patient and not found and filled <= _FEWEST_TO_JUDGE):
        return None
    if any("\0" in field or undecodable(field) for field in fields):
        raise LogError(NOT_UTF8)
    if width == 1 and not found:
        raise LogError(
            f"none of its first {MOST_TITLE_LINES:,} lines is a header that holds {', '.join(names)}. "
            "Columns are separated by commas, tabs, semicolons or bars"
        )
    raise unknown_column(names, fields)


def _header_end(lines: list[str], start: int) -> int:
    """A header cell may hold line breaks, as a spreadsheet's wrapped ones do."""
    quotes = 0
    for stop, line in enumerate(lines[start : start + _MOST_HEADER_LINES], start + 1):
        quotes += line.count('"')
        if quotes % 2 == 0:
            return stop
    return start + 1


def _find_paths(data: bytes, names: list[str], patient: bool) -> JsonLines | None:
    paths: dict[Path, None] = {}
    records, checked, problem = 0, 0, None
    for line in io.BytesIO(data):
        record = load_record(line)
        if isinstance(record, str):
            problem = problem or (record if line.strip() else None)
            continue
        records += 1
        paths.update(dict.fromkeys(paths_in(record)))
        if len(paths) > checked * 1.1:  # not at every new key, in case each record has its own
            checked = len(paths)
            if holds(names, list(paths)):
                break
    if patient and records < _FEWEST_TO_JUDGE and not holds(names, list(paths)):
        return None
    if not records:
        raise LogError(f"it is not JSON Lines, with one object on each line. Of its first line, {problem}")
    usable = [path for path in paths if not undecodable("".join(path))]
    return JsonLines(names, resolve_paths(names, usable))


def parser_from_json(names: list[str], stored: dict[str, Any]) -> Parser:
    if stored["format"] == "json":
        return JsonLines(names, [tuple(path) for path in stored["paths"]])
    return Delimited(names, stored["separator"], stored["header"])
