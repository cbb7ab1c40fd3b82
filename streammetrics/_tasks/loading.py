"""Accumulators from the stored format."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from streammetrics._errors import FormatError
from streammetrics._settings.settings import ARGUMENTS, arguments_from_json
from streammetrics._statistics.statistic import demand
from streammetrics._storage import container
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.binary import Binary
from streammetrics._tasks.multiclass import Multiclass
from streammetrics._tasks.multilabel import Multilabel
from streammetrics._tasks.regression import Regression
from streammetrics._tasks.summary import Summary

_TASKS: dict[str, Any] = {task.__name__.lower(): task for task in (Binary, Multiclass, Multilabel, Regression, Summary)}


def from_bytes(data: bytes) -> Accumulator:
    """The accumulator whose `to_bytes` gave this. Anything else is a `FormatError`."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise FormatError(f"from_bytes takes bytes, not {type(data).__name__}. For a file, use load")
    header, arrays = container.unpack(data)
    if header.get("kind") != "accumulator":
        raise FormatError("this streammetrics data is not an accumulator that save() or to_bytes() wrote")
    with container.damage_as_format_error():
        arguments = arguments_from_json(header["settings"])
        task = arguments.pop("task")
        demand(set(arguments) == set(ARGUMENTS[task]), "its settings are incomplete")
        accumulator: Accumulator = _TASKS[task](**arguments)  # the constructor checks the settings
        accumulator._restore(header, arrays)
    return accumulator


def load(path: str | os.PathLike[str]) -> Accumulator:
    """The accumulator that `save` wrote to this file."""
    with Path(path).open("rb") as file:
        start = file.read(len(container.MAGIC))  # so that a huge foreign file is refused unread
        try:
            return from_bytes(start + file.read() if start == container.MAGIC else start)
        except FormatError as error:
            raise FormatError(f"{os.fspath(path)}: {error}") from error


from_bytes.__module__ = "streammetrics"  # pickles name this function
