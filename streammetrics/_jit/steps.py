"""Changes that no signal handler can cut in two.

Python runs a handler only between bytecodes. So a change is first planned, as calls of kernels and
built-in functions on memory that is already allocated, and then a loop written in C makes the calls.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import starmap
from operator import call
from typing import Any, TypeAlias

#: A function that runs no Python and cannot fail, and then its arguments.
Step: TypeAlias = tuple[Any, ...]


def commit(steps: list[Step] | tuple[Step, ...]) -> None:
    deque(starmap(call, steps), 0)


def assign(target: object, **values: Any) -> Iterable[Step]:
    return [(setattr, target, name, value) for name, value in values.items()]
