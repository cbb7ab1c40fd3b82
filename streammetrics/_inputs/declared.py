"""How a task declares one argument of `update`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from streammetrics._inputs.containers import as_array, as_wide_array
from streammetrics._inputs.keys import Label
from streammetrics._inputs.rules import Numbers, Rule


class Input(NamedTuple):
    name: str
    rule: Rule
    #: The shapes that one row may have: () for one value, or (width,). A stored half of a row has the first.
    shapes: tuple[tuple[int, ...], ...] = ((),)
    #: What the columns of a wide row stand for, so that those of a frame or a mapping can be paired by name.
    columns: Sequence[Label] = ()
    #: Whether a wide row should sum to 1.
    sums_to_one: bool = False

    def convert(self, value: Any) -> Any:
        convert = as_array if self.shapes == ((),) else as_wide_array
        return convert(value, self.name, type(self.rule) is not Numbers)
