"""What may be a class label or a group key, and how those are ordered and stored."""

from __future__ import annotations

import datetime
import enum
import math
from typing import Any, TypeAlias

import numpy as np

from streammetrics._errors import InputError, brief

Label: TypeAlias = int | str
Key: TypeAlias = int | str | tuple[Any, ...] | None

# Keys are state, so their size is bounded too.
LONGEST_TEXT = 4096
LONGEST_TUPLE = 64
DEEPEST_TUPLE = 3
LABEL_RULE = (
    f"a label is an integer, a whole float, a boolean, an Enum member or a string of up to {LONGEST_TEXT:,} characters"
)
GROUP_RULE = (
    f"a group key is an integer, a string of up to {LONGEST_TEXT:,} characters, an Enum member, a date, an interval, "
    f"None, or a tuple of up to {LONGEST_TUPLE} of those. Convert other values with str()"
)


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    if isinstance(value, np.datetime64):
        return bool(np.isnat(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def label_key(value: Any) -> Label:
    """A label as a plain Python value, so that 1, 1.0 and `np.int8(1)` are the same."""
    if isinstance(value, str):
        if len(value) <= LONGEST_TEXT:
            return str.__str__(value)
    elif isinstance(value, bool | np.bool_):
        return bool(value)
    elif isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        if int(value).bit_length() <= 256:
            return int(value)
    elif isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2.0**256:
        return int(value)
    elif isinstance(value, enum.Enum):
        return label_key(value.value if isinstance(value.value, int | str) else value.name)
    elif type(value).__name__ == "Interval":  # what pandas' `cut` gives
        return str(value)
    raise InputError(f"{brief(value)} cannot be a label: {LABEL_RULE}")


def group_key(value: Any, depth: int = 0) -> Key:
    """A group key as a plain Python value. Missing values are the key None."""
    if is_missing(value):
        return None
    if isinstance(value, tuple) and len(value) <= LONGEST_TUPLE and depth < DEEPEST_TUPLE:
        return tuple([group_key(part, depth + 1) for part in value])
    if isinstance(value, np.datetime64 | datetime.date):
        return _date_text(value)
    try:
        return label_key(str(value) if type(value).__name__ in ("Period", "UUID") else value)
    except InputError:
        raise InputError(f"group is {brief(value)}, but {GROUP_RULE}") from None


def _date_text(value: Any) -> str:
    """ISO 8601, in UTC if it has a zone. Midnight is its date, so that every type of column gives the same key."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime.datetime):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None) if value.tzinfo else value
        return value.isoformat().removesuffix("T00:00:00")
    return str(value)


def key_order(key: Key) -> tuple[int, Any]:
    """A sort key that puts integers before strings, then tuples, then None."""
    if isinstance(key, tuple):
        return 2, [key_order(part) for part in key]
    return (3, 0) if key is None else (int(isinstance(key, str)), key)


def key_to_json(key: Key) -> Any:
    return [key_to_json(part) for part in key] if isinstance(key, tuple) else key


def key_from_json(value: Any) -> Key:
    def tuples(item: Any) -> Any:
        return tuple(map(tuples, item)) if isinstance(item, list) else item

    return group_key(tuples(value))
