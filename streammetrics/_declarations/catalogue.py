"""Which of a task's metrics were asked for, and what to say of one that is not there."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from streammetrics._declarations.metric import Catalogue, Family, Metric, direction_of
from streammetrics._declarations.spelling import NUMBER, canonical, nearest, spelt
from streammetrics._errors import InputError, brief
from streammetrics._settings.checks import several
from streammetrics._settings.windows import Decay

if TYPE_CHECKING:
    from streammetrics._declarations.task import Task

ALIASES = {"sensitivity": "recall"}
#: Tables, alerts and the collector use these beside the metrics' names.
_RESERVED = frozenset({"default", "count", "group", "start", "skipped", "late", "pending", "reference", *ALIASES})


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
        self._better = direction_of(higher_is_better)
        self.name, self.function, self.higher_is_better = name, function, higher_is_better

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {brief(self.function)})"

    @abstractmethod
    def _declare(self) -> Metric | None:
        """None if it cannot be read, for want of its function."""

    def _stored(self) -> tuple[str, str, int]:
        return self.name, self._kind, self._better


def absent_function(*arguments: Any) -> Any:
    """Stands for the function of a metric that was loaded without it."""
    raise NotImplementedError


def user_metric(kind: str, name: str, function: Callable[..., Any], better: int = 0) -> UserMetric:
    return UserMetric._kinds[kind](name, function, higher_is_better={1: True, -1: False, 0: None}[better])


def stored_metrics(names: Any, users: Any, given: Any = ()) -> list[Any]:
    """A `metrics=` argument for what a file lists, with the functions of those that are `given`, and any new ones."""
    own = {name: user_metric(kind, name, absent_function, better) for name, kind, better in users}
    chosen = {name: own.get(name, name) for name in names}
    return list((chosen | {getattr(metric, "name", metric): metric for metric in several(given)}).values())


class Chosen(dict[str, Metric]):
    """Metrics by the keys that were asked for. Any other spelling of a built-in one finds it too."""

    def __init__(self, metrics: Catalogue, asked: dict[str, Any]) -> None:
        super().__init__(metrics)
        self._built_in = {canonical(key): metric for key, metric in metrics.items() if isinstance(asked[key], str)}

    def __missing__(self, key: str) -> Metric:
        return self._built_in[canonical(key)]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (isinstance(key, str) and canonical(key) in self._built_in)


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
    return Chosen(chosen, asked), asked


def find(task: Task, available: Catalogue, name: str) -> Metric | None:
    if (metric := available.get(name) or available.get(canonical(name))) is not None:
        return metric
    family, number = _family_of(task, name)
    return family.make(number)._replace(opt_in=True) if family and family.allows(number) else None


def unlisted(task: Task, name: str) -> Metric | None:
    """A metric that the task's statistics can give, whether or not it was asked for."""
    metric = find(task, task.catalogue(), name)
    if metric is None or (metric.extreme and isinstance(task.settings.window, Decay)):
        return None
    return metric if {need.name for need in metric.needs} <= task.needs else None


def _family_of(task: Task, name: str) -> tuple[Family | None, float]:
    for family in task.families():
        if found := re.fullmatch(family.pattern.format(NUMBER), name):
            return family, float(found[1])
    return None, 0.0


def why_absent(task: Task, name: Any) -> str:
    """What to change so that the task has the metric."""
    available, text = task.catalogue(), str(name)[:100]
    if isinstance(task.asked.get(text), UserMetric):
        return f"{name!r} was loaded without its function. Give it back, as in load(path, metrics=[...])"
    if (metric := find(task, available, text)) is not None:
        if isinstance(task.settings.window, Decay) and metric.extreme:
            return f"{name!r} is an extreme, which cannot decay. Use a RowWindow or a TimeWindow for it"
        return f"{name!r} is not kept. Ask for it when making the accumulator: metrics=['default', {name!r}]"
    if family := _family_of(task, text)[0]:
        return f"the number in {name!r} must be {family.rule}"
    if advice := task.advice(text):
        return advice
    keys = list(dict.fromkeys([*available, *task.asked, *_with_number_of(text, task)]))
    meant = nearest(text, keys)
    advice = f"Did you mean {meant!r}?" if meant else f"The metrics are: {', '.join(keys)}"
    return f"there is no {task.name} metric {brief(name)}. {advice}"


def _with_number_of(name: str, task: Task) -> list[str]:
    """A key of each family: with the number that ends the name if it allows that, and else with a usual one."""
    found = re.search(f"[_@]{NUMBER}$", name)
    return [
        family.pattern.format(found[1] if found and family.allows(float(found[1])) else spelt(family.example))
        for family in task.families()
    ]
