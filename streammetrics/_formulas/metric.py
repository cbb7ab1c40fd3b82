"""A metric, and the snapshot of statistics that it reads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from streammetrics._inputs.keys import Label
from streammetrics._settings.settings import Settings
from streammetrics._statistics.bundle import Bundle

_T = TypeVar("_T")

Interval: TypeAlias = tuple[float, float]


class Snapshot:
    """One slot of statistics that will not change again."""

    __slots__ = ("bundle", "labels", "memo", "settings", "slot", "totals")

    def __init__(self, settings: Settings, labels: Sequence[Label], bundle: Bundle, slot: int) -> None:
        self.settings, self.labels, self.bundle, self.slot = settings, labels, bundle, slot
        self.totals = bundle.base.totals(slot)
        self.memo: dict[Any, Any] = {}

    def __getitem__(self, name: str) -> Any:
        return self.bundle.members[name]

    def read(self, name: str) -> Any:
        return self.bundle.members[name].read(self.slot)


def once(function: Callable[[Snapshot], _T]) -> Callable[[Snapshot], _T]:
    """Work a step that several formulas share out once for each snapshot."""

    @functools.wraps(function)
    def remembered(snapshot: Snapshot) -> _T:
        if function not in snapshot.memo:
            snapshot.memo[function] = function(snapshot)
        return snapshot.memo[function]

    return remembered


class Metric(NamedTuple):
    """The functions are only called on snapshots that have some weight."""

    value: Callable[[Snapshot], float]
    #: The statistic that it needs besides the task's base.
    needs: str | None = None
    #: The sampling error, at a confidence level.
    interval: Callable[[Snapshot, float], Interval] | None = None
    #: Where the exact value must lie, for a value that comes from a sketch.
    bounds: Callable[[Snapshot], Interval] | None = None
    opt_in: bool = False
    can_decay: bool = True
    #: The value for one class, label or output, by position.
    part: Callable[[Snapshot, int], float] | None = None


Catalogue: TypeAlias = dict[str, Metric]
