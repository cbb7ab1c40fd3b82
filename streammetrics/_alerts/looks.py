"""What one look at an accumulator sees: its window, the newer parts of that, and the panes completed since the last."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from streammetrics._declarations.metric import Snapshot
from streammetrics._inputs.keys import Key
from streammetrics._results.result import Result, snapshot_of
from streammetrics._settings.windows import Decay
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.interface import reading_panes, task_of

#: A change shows sooner in the rows since it than in the whole window. These shares of it are looked at too.
_NEWEST_SHARES = (0.6, 0.35, 0.15)
_MOST_NEW_PANES = 100
#: Looks at a sliding window overlap. At 4.5 standard errors, they cross as often as this many independent ones for each
#: length of the window, or less often (Siegmund's approximation).
_RENEWALS = 12
#: A breach too slight to show in one period is also tested on this many, if it has lasted through each of them.
_RUNS = (2, 4, 8, 16, 32)
#: Each of those is tested at this share of the chance that one period is.
SHARE_OF_A_RUN = 0.05

#: A snapshot for each group, and under None for all rows.
Scopes = dict[Key, Snapshot]


class Look(NamedTuple):
    #: The whole window first.
    spans: list[Scopes]
    #: Oldest first, or None if there are no panes.
    new_panes: list[Scopes] | None = None
    last_complete: int | None = None
    #: How many independent tests this look is worth, at most.
    tests: float = 1.0
    #: If the look is at one of a series of periods: `(back, count)` gives `count` of them together, ending `back` ago.
    earlier: Callable[[int, int], Scopes] | None = None

    def in_series(self, earlier: Callable[[int, int], Scopes]) -> Look:
        return self._replace(earlier=earlier, tests=self.tests * (1 + len(_RUNS) * SHARE_OF_A_RUN))

    def runs(self, group: Key, breaches: Callable[[Snapshot], bool]) -> Iterator[Snapshot]:
        """Longer and longer stretches that end with this period, for as long as they and all their periods breach."""
        if self.earlier is None:
            return
        for back in range(1, _RUNS[-1]):
            if (period := self.earlier(back, 1).get(group)) is None or not breaches(period):
                return
            if back + 1 in _RUNS:
                if not breaches(run := self.earlier(0, back + 1)[group]):
                    return
                yield run


def look_of(whole: Result, groups: Mapping[Any, Result]) -> Look:
    scopes = {None: snapshot_of(whole)} | {key: snapshot_of(each) for key, each in groups.items() if key is not None}
    return Look([scopes])


def look_at(accumulator: Accumulator, keys: Collection[str], last_seen: int | None, ungrouped: Key = None) -> Look:
    """Only the statistics of these metrics are read. `last_seen` is the `last_complete` of the look before."""
    with reading_panes(accumulator, keys, ungrouped) as reader:
        whole, panes = reader.scopes(), reader.panes()
        if panes is None:
            return Look([whole])
        complete = panes[:-1]
        restarted = last_seen is None or (panes and last_seen > panes[-1])
        new = [pane for pane in complete if restarted or pane > last_seen][-_MOST_NEW_PANES:]  # type: ignore[operator]
        # A decay favours new rows by itself.
        shares = () if isinstance(task_of(accumulator).settings.window, Decay) else _NEWEST_SHARES
        lengths = sorted({round(share * len(panes)) for share in shares} - {0, len(panes)}, reverse=True)
        return Look(
            [whole, *(reader.scopes(range(panes[-length], panes[-1] + 1)) for length in lengths)],
            [reader.scopes(range(pane, pane + 1)) for pane in new],
            complete[-1] if complete else last_seen,
            sum(min(1.0, _RENEWALS * max(len(new), 1) / max(length, 1)) for length in (len(panes), *lengths)),
        )
