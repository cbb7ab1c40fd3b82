"""Tables as plain text and as HTML. Labels and group keys are the user's text, and stay text."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

_LONGEST_CELL = 60


BLURRED_NOTE = "~ marks a value from a blurred sketch: see bounds(), or raise max_bins"


class Blurred(float):
    """A value whose bounds are wide."""


def as_text(value: Any) -> str:
    """A cell's text. Control characters are escaped, so that they cannot steer a terminal."""
    if isinstance(value, Blurred):
        return "~" + as_text(float(value))
    if isinstance(value, float):
        if value != 0 and not 1e-3 <= abs(value) < 1e9:
            return f"{value:.4g}"
        return f"{value:,.4f}" if abs(value) < 1e5 else f"{value:,.0f}"
    text = str(value)
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 3] + "..."


class TextTable(NamedTuple):
    """The first column names the rows, and the others hold numbers."""

    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    note: str = ""

    def _notes(self) -> str:
        blurred = any(isinstance(cell, Blurred) for row in self.rows for cell in row)
        return "\n".join(filter(None, [self.note, BLURRED_NOTE * blurred]))

    def text(self) -> str:
        lines = [list(map(as_text, row)) for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        body = ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines]
        return "\n".join([*body, self._notes()] if self._notes() else body)

    def html(self) -> str:
        def line(row: Sequence[Any], tag: str) -> str:
            name, *values = (html.escape(as_text(cell)) for cell in row)
            cells = "".join(f'<{tag} style="text-align:right">{value}</{tag}>' for value in values)
            return f'<tr><th style="text-align:left">{name}</th>{cells}</tr>'

        note = (
            f'<caption style="caption-side:bottom">{html.escape(notes)}</caption>' if (notes := self._notes()) else ""
        )
        body = "".join(line(row, "td") for row in self.rows)
        return f"<table>{note}<thead>{line(self.header, 'th')}</thead><tbody>{body}</tbody></table>"


class Tabular:
    """An immutable value that prints as its tables, in terminals and in notebooks."""

    __slots__ = ()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _tables(self) -> list[TextTable]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self._tables())
