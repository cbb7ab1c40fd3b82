"""Which kind of state a window needs."""

from __future__ import annotations

from streammetrics._declarations.task import Task
from streammetrics._settings.settings import Settings
from streammetrics._settings.windows import RowWindow
from streammetrics._windows.group_table import GroupTable
from streammetrics._windows.pane_table import PaneTable
from streammetrics._windows.row_buffer import RowBuffer
from streammetrics._windows.state import State


def new_state(task: Task, settings: Settings | None = None) -> State:
    """An empty state for the task. `settings` may differ from its own in the window."""
    settings = settings or task.settings
    buffered = isinstance(settings.window, RowWindow) and settings.window.step is None
    kind = GroupTable if settings.window is None else RowBuffer if buffered else PaneTable
    return kind(settings, task.template, task.learns_labels)
