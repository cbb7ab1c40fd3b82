"""Which of a task's metrics were asked for, and what to say of one that is not there."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from streammetrics._declarations.metric import Catalogue, Metric
from streammetrics._errors import InputError, brief
from streammetrics._settings.checks import several, suggestion
from streammetrics._settings.windows import Decay

if TYPE_CHECKING:
    from streammetrics._declarations.task import Task

ALIASES = {"sensitivity": "recall"}
#: Names from other libraries, for which the nearest spelling would be the wrong advice.
_OTHER_NAMES = ALIASES | {"auroc": "roc_auc", "tpr": "recall", "tnr": "specificity", "iou": "jaccard"}
#: Tables, alerts and the collector use these beside the metrics' names.
_RESERVED = frozenset({"default", "count", "group", "start", "skipped", "late", "pending", "reference", *ALIASES})
_NUMBER = r"(-?\d{1,16}(?:\.\d{1,16})?(?:e-?\d{1,3})?)"


class UserMetric(ABC):
    """A metric with a name and a function of a user's. Files hold all but the function."""

    _kind: ClassVar[str]
    _kinds: ClassVar[dict[str, type[UserMetric]]] = {}

    def __init_subclass__(cls) -> None:
        cls._kinds.setdefault(cls._kind, cls)

    def __init__(self, name: str, function: Callable[..., Any], *, higher_is_better: bool | None = None) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.]{0,99}", name) or name in _RESERVED:
            raise InputError(
                f"a metric's name is a letter and up to 99 more letters, digits, dots and underscores, "
                f"and none of {', '.join(sorted(_RESERVED))}. It cannot be {brief(name)}"
            )
        if not callable(function):
            raise InputError(f"the metric {name!r} needs a function, not {brief(function)}")
        if higher_is_better not in (True, False, None):
            raise InputError(f"higher_is_better must be True, False or None, not {brief(higher_is_better)}")
        self.name, self.function, self.higher_is_better = name, function, higher_is_better

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {brief(self.function)})"

    @abstractmethod
    def _declare(self) -> Metric | None:
        """None if it cannot be read, for want of its function."""

    def _stored(self) -> tuple[str, str, int]:
        return self.name, self._kind, {True: 1, False: -1, None: 0}[self.higher_is_better]


def absent_function(*arguments: Any) -> Any:
    """Stands for the function of a metric that was loaded without it."""
    raise NotImplementedError


def stored_metrics(names: Any, users: Any, given: Any = ()) -> list[Any]:
    """A `metrics=` argument for what a file lists, with the functions of those that are `given`, and any new ones."""
    own = {
        name: UserMetric._kinds[kind](name, absent_function, higher_is_better={1: True, -1: False, 0: None}[better])
        for name, kind, better in users
    }
    chosen = {name: own.get(name, name) for name in names}
    return list((chosen | {getattr(metric, "name", metric): metric for metric in several(given)}).values())


def choose(task: Task, requested: Any) -> tuple[Catalogue, dict[str, Any]]:
    """The metrics that a `metrics=` argument gives, in its order, and each one's name or `UserMetric`."""
    available, decaying = task.catalogue(), isinstance(task.settings.window, Decay)
    chosen: Catalogue = {}
    asked: dict[str, Any] = {}
    for item in several("default" if requested is None else requested):
        if isinstance(item, UserMetric):
            if find(task, available, item.name) or asked.setdefault(item.name, item) is not item:
                raise InputError(f"there is a metric called {item.name!r} already. Give yours another name")
            found = {item.name: metric} if (metric := item._declare()) else {}
        elif not isinstance(item, str):
            raise InputError(f"metrics must be names, or Derived or RowMean objects, not {brief(item)}")
        elif item == "default":
            found = {key: m for key, m in available.items() if not m.opt_in and not (m.extreme and decaying)}
        elif (metric := find(task, available, name := ALIASES.get(item, item))) and not (metric.extreme and decaying):
            found = {name: metric}
        else:
            raise InputError(why_absent(task, name))
        chosen |= found
        asked |= {name: name for name in found if name not in asked}
    if not asked:
        raise InputError("metrics is empty. Name at least one, or pass None for the defaults")
    return chosen, asked


def find(task: Task, available: Catalogue, name: Any) -> Metric | None:
    if not isinstance(name, str) or name in available:
        return available.get(name) if isinstance(name, str) else None
    for family in task.families():
        if found := re.fullmatch(family.pattern.format(_NUMBER), name):
            if not family.low <= float(found[1]) <= family.high:
                raise InputError(f"the number in {name!r} must be from {family.low:g} to {family.high:g}")
            return family.make(float(found[1]))._replace(opt_in=True)
    return None


def why_absent(task: Task, name: Any) -> str:
    """What to change so that the task has the metric."""
    available = task.catalogue()
    if isinstance(name, str) and isinstance(task.asked.get(name), UserMetric):
        return f"{name!r} was loaded without its function. Give it back, as in load(path, metrics=[...])"
    try:
        metric = find(task, available, name)
    except InputError as error:
        return str(error)
    if metric is not None:
        if isinstance(task.settings.window, Decay) and metric.extreme:
            return f"{name!r} is an extreme, which cannot decay. Use a RowWindow or a TimeWindow for it"
        return f"{name!r} is not kept. Ask for it when making the accumulator: metrics=['default', {name!r}]"
    if advice := task.advice(str(name)[:100]):
        return advice
    spelled_our_way = re.sub("|".join(_OTHER_NAMES), lambda found: _OTHER_NAMES[found[0]], str(name)[:100].lower())
    keys = [
        *dict.fromkeys([*available, *task.asked]),
        *(family.pattern.format("<number>") for family in task.families()),
    ]
    advice = suggestion(spelled_our_way, keys) or f". The metrics are: {', '.join(keys)}"
    return f"there is no {task.name} metric {brief(name)}{advice}"
