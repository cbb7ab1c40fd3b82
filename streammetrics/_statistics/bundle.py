"""The statistics of one accumulator, handled as one."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from streammetrics._settings.settings import Settings
from streammetrics._statistics.counts import BinaryCounts, ClassCounts, Counts
from streammetrics._statistics.moments import Moments
from streammetrics._statistics.rows import Placed, Rows
from streammetrics._statistics.sketch import Sketch
from streammetrics._statistics.statistic import BaseStatistic, Moves, Statistic, demand
from streammetrics._statistics.sums import Calibration, Sums


class Bundle:
    """Statistics by name, all with the same slots. The one named "base" is always there."""

    __slots__ = ("members", "slots")

    def __init__(self, members: dict[str, Any], slots: int = 0) -> None:
        self.members, self.slots = members, slots

    @property
    def base(self) -> BaseStatistic:
        return self.members["base"]

    def blank(self, slots: int = 0) -> Bundle:
        twin = Bundle({name: member.blank() for name, member in self.members.items()})
        twin.reserve(slots)
        return twin

    def copy(self) -> Bundle:
        return Bundle({name: member.copy() for name, member in self.members.items()}, self.slots)

    def reserve(self, slots: int) -> None:
        if slots > self.slots:
            slots = max(slots, self.slots * 3 // 2)
            for member in self.members.values():
                member.reserve(slots)
            self.slots = slots

    def prepare_for(self, parent: Bundle) -> None:
        for name, member in self.members.items():
            member.prepare_for(parent.members[name])

    def add(self, rows: Rows, slots: int | np.ndarray) -> None:
        placed = Placed(rows, slots)
        for member in self.members.values():
            member.add(placed)

    def accepts(self, rows: Rows) -> bool:
        return all(member.accepts(rows) for member in self.members.values())

    def merge(self, other: Bundle, moves: Moves) -> None:
        for name, member in self.members.items():
            member.merge(other.members[name], moves)

    def gather(self, moves: Moves, slots: int) -> Bundle:
        """A new bundle of this many slots, filled from this one."""
        result = self.blank(slots)
        result.merge(self, moves)
        return result

    def renumbered(self, positions: np.ndarray, classes: int) -> Bundle:
        """With the classes renumbered. Labels are only learned where the base alone depends on them."""
        return Bundle(self.members | {"base": self.members["base"].renumbered(positions, classes)}, self.slots)

    def dump(self) -> dict[str, np.ndarray]:
        return {
            f"{name}.{part}": array for name, member in self.members.items() for part, array in member.dump().items()
        }

    def restored(self, arrays: Mapping[str, np.ndarray], slots: int) -> Bundle:
        """A bundle like this one, holding stored arrays."""
        parts: dict[str, dict[str, np.ndarray]] = {name: {} for name in self.members}
        for key, array in arrays.items():
            name, _, part = key.partition(".")
            demand(name in parts, "it holds a statistic that its metrics do not use")
            parts[name][part] = array
        result = self.blank()
        for name, member in result.members.items():
            member.restore(parts[name], slots)
        result.slots = slots
        return result


def make_bundle(settings: Settings, needs: Collection[str], classes: int | None = None) -> Bundle:
    """Empty statistics for these names. `classes` replaces the number of labels where they are learned."""
    width = len(settings.classes) if classes is None else classes
    return Bundle({name: _make(name, settings, width) for name in ("base", *sorted(needs))})


def _make(name: str, settings: Settings, classes: int) -> Statistic:
    mirrored, max_bins = settings.input == "probabilities", settings.max_bins
    match settings.task, name:
        case "binary", "base":
            return BinaryCounts()
        case "multiclass", "base":
            return ClassCounts(classes)
        case "multilabel", "base":
            return Counts(classes + 1, "mistakes")
        case _, "base":
            return Moments(settings.n_outputs)
        case _, "labels":
            return BinaryCounts(classes)
        case _, "top_k":
            return Counts(len(settings.top_k) + 1, "top_k")
        case task, "calibration":
            return Calibration("actual" if task == "binary" else "correct")
        case "binary", "sketch":
            return Sketch("score", "actual", 1, mirrored, max_bins)
        case task, "sketch" if task in ("multiclass", "multilabel"):
            return Sketch("score", "one_hot" if task == "multiclass" else "actual", classes, mirrored, max_bins)
        case task, "sketch":
            return Sketch("value" if task == "summary" else "absolute_error", None, settings.n_outputs, False, max_bins)
        case "multilabel", _:  # a ratio for each row, and whether it is undefined
            return Sums(name, 2)
    return Sums(name, settings.n_outputs)
