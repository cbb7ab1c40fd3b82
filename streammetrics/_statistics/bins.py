"""A sketch's table as formulas read it, and variants of it that show how much a metric varies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics._statistics.score_keys import lowest_scores, score_keys
from streammetrics._statistics.statistic import Redraw

#: Neighbouring bins are redrawn as one, between these shares of each class. They crowd at both ends.
_CUTS = np.sin(np.linspace(0, np.pi / 2, 100)[1:-1]) ** 2


class Bins(NamedTuple):
    """One table, in rising order of score."""

    keys: np.ndarray
    #: (classes, bins)
    weights: np.ndarray
    shift: int
    mirrored: bool
    #: The weight of each class that is in no bin, so that it could have any score.
    left_out: list[float]
    #: The part of `weights` that is known to share one score.
    tied: np.ndarray

    @property
    def exact(self) -> bool:
        return self.shift == 0 and not any(self.left_out)

    def lower_edges(self) -> np.ndarray:
        return lowest_scores(self.keys, self.mirrored)

    def upper_edges(self) -> np.ndarray:
        return lowest_scores(self.keys | np.uint64((1 << self.shift) - 1), self.mirrored)

    def split(self, score: float) -> tuple[int, float]:
        """How many bins lie below a threshold, and the threshold, moved down if it would cut a bin."""
        key = score_keys(np.array([score]), self.mirrored)[0] >> np.uint64(self.shift) << np.uint64(self.shift)
        below = int(np.searchsorted(self.keys, key))
        cuts = below < len(self.keys) and self.keys[below] == key
        return below, float(lowest_scores(self.keys[below : below + 1], self.mirrored)[0]) if cuts else score


class Variants:
    """Stands for a sketch. Its slots share their bins, and differ in the weights: (slots, classes, bins)."""

    def __init__(self, columns: Sequence[tuple[Bins, np.ndarray]], crowding: float = 0.0) -> None:
        self._columns = columns
        #: The share of a ranking metric's variance that lies within bins, where no variant can show it.
        self.crowding = crowding

    def bins(self, slot: int, column: int = 0) -> Bins:
        bins, weights = self._columns[column]
        return Bins(bins.keys, weights[slot], bins.shift, bins.mirrored, [0.0] * len(weights[slot]), weights[slot])

    def is_exact(self, slot: int) -> bool:
        return True  # nobody is to be warned about a variant


def redrawn_bins(bins: Bins, typical: float, redraw: Redraw) -> tuple[Bins, np.ndarray]:
    """`typical` is the mean weight of a row, by weight."""
    if not len(bins.keys):
        return bins, redraw(np.zeros(0), np.zeros(0)).reshape(-1, *bins.weights.shape)
    sums = bins.weights.cumsum(axis=1)
    cuts = np.concatenate([each.searchsorted(_CUTS * each[-1]) for each in sums])
    starts = np.unique(np.concatenate([[0], cuts, cuts + 1]).clip(0, len(bins.keys) - 1))
    weights = np.add.reduceat(bins.weights, starts, axis=1)
    cells = np.flatnonzero(weights)
    drawn = redraw(weights.take(cells), np.minimum(weights.take(cells), typical) * weights.take(cells))
    draws = np.zeros((len(drawn), weights.size))
    draws[:, cells] = np.maximum(drawn, 1e-9 * weights.take(cells))  # formulas expect no bin to be empty
    return bins._replace(keys=bins.keys[starts]), draws.reshape(-1, *weights.shape)


def without_each_table(tables: Sequence[Bins]) -> tuple[Bins, np.ndarray, float]:
    """Their joint bins, the weights of them all and then of all but each one, and the `crowding`."""
    shift = max(table.shift for table in tables)
    every = np.concatenate([table.keys for table in tables]) >> np.uint64(shift) << np.uint64(shift)
    keys, places = np.unique(every, return_inverse=True)
    owners = np.arange(len(tables)).repeat([len(table.keys) for table in tables]) * len(keys) + places
    joined = np.concatenate([table.weights for table in tables], axis=1)
    each = np.stack([np.bincount(owners, row, len(tables) * len(keys)).reshape(len(tables), -1) for row in joined], 1)
    total = each.sum(axis=0)
    crowding = 0.0
    if shift and total.any():
        tied = np.bincount(places, np.concatenate([table.tied.sum(axis=0) for table in tables]), len(keys))
        heavy = np.where(tied > total.sum(axis=0) / 2, tied, 0.0) * all(table.shift for table in tables)
        crowding = float((total.sum(axis=0) ** 3 - heavy**3).sum() / total.sum() ** 3)
    rest = np.maximum(total - each, 1e-12 * total)  # formulas expect no bin to be empty
    return tables[0]._replace(keys=keys, shift=shift), np.concatenate([total[None], rest]), crowding
