"""What a writer does to the accumulator that takes this process's rows."""

import numpy as np

from streammetrics._inputs.keys import Key
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._windows.table import Table


def is_empty(accumulator: Accumulator) -> bool:
    """Of an accumulator that can be merged. Its result would miss rows whose time is still to come."""
    with accumulator._lock:
        state = accumulator._settled()
        return not (_groups_with_rows(accumulator) or state.skipped or state.late)


def take_rows(local: Accumulator) -> Accumulator | None:
    """Move out everything accumulated, if there is anything."""
    taken = local._detach()
    # `update_one` buffers only rows of known groups, and any other row costs a hundred times as much.
    keys = _groups_with_rows(taken)
    with local._lock:
        groups = local._state.groups
        if len(groups) + len(keys) <= local._settings.max_groups // 2:
            groups.extend([key for key in keys if key not in groups.codes])
    return None if is_empty(taken) else taken


def raise_deferred(local: Accumulator) -> None:
    """A bad GPU batch raises once, in a call of the user's and never in the background."""
    with local._lock:
        local._settled()


def _groups_with_rows(accumulator: Accumulator) -> list[Key]:
    state = accumulator._state
    assert isinstance(state, Table)
    return [state.groups.keys[code] for code in np.unique(state._held().codes).tolist()]
