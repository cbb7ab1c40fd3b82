"""The score sketch: weights by bin, where a bin is the leading bits of a score's key.

Each table drops as few low bits as lets it fit in `max_bins`. That shift depends only on the set of
scores, so order, batching and merging cannot change the result, and at shift 0 it is exact.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from streammetrics._statistics.rows import Placed, Rows
from streammetrics._statistics.score_keys import key_range, lowest_scores, score_keys
from streammetrics._statistics.sketch_table import COLUMNS, INDEX_PER_ENTRY, OFFSET, SHIFT, SIZE, insert
from streammetrics._statistics.statistic import (
    MOST_WEIGHT,
    Moves,
    Statistic,
    between,
    demand,
    extended,
    stored,
)

#: The scores of old generations can coarsen the bins long after their weight has decayed. A read leaves
#: out the oldest, up to one of these shares of the weight: the first, unless the bins then blur more than the last.
_SHARES_LEFT_OUT = np.array([1e-11, 1e-8, 1e-5, 1e-3])


class Bins(NamedTuple):
    """One table, in rising order of score."""

    keys: np.ndarray
    #: (classes, bins)
    weights: np.ndarray
    shift: int
    mirrored: bool
    #: The weight of each class that is in no bin, so that it could have any score.
    left_out: list[float]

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


class Sketch(Statistic):
    """`width` tables in each slot, for the columns of `score`. `truth` names a column of 0s and 1s, if any."""

    def __init__(self, score: str, truth: str | None, width: int, mirrored: bool, max_bins: int) -> None:
        self._score, self._truth, self._width = score, truth, width
        self._mirrored, self._max_bins = mirrored, max_bins
        self.clear()

    def clear(self) -> None:
        self._directory = np.zeros((0, COLUMNS), np.int64)
        self._keys = np.zeros(0, np.uint64)
        self._weights = np.zeros((0, 2 if self._truth else 1))
        self._left_out = np.zeros_like(self._weights)
        self._index = np.zeros(0, np.uint32)
        #: The kernel keeps this, so that no interrupt can come between it and the tables.
        self._progress = np.zeros(3, np.int64)

    def reserve(self, slots: int) -> None:
        self._directory = extended(self._directory, slots * self._width)
        self._left_out = extended(self._left_out, slots * self._width)

    def prepare_for(self, parent: Self) -> None:
        # The merged shift cannot be lower than the parent's, and starting there saves many rebuilds.
        shifts = parent._directory[: self._width, SHIFT]
        self._directory[: len(shifts), SHIFT] = shifts

    def _tables(self, slots: np.ndarray) -> np.ndarray:
        """The tables of these slots, column by column."""
        return slots if self._width == 1 else (slots * self._width + np.arange(self._width)[:, None]).reshape(-1)

    def add(self, placed: Placed) -> None:
        runs = placed.runs()
        keys = score_keys(runs.by_output(self._score), self._mirrored)
        classes = runs.by_output(self._truth).reshape(-1) if self._truth else np.zeros(len(keys), np.int8)
        starts, weight = runs.starts, runs.rows.weight
        if self._width > 1:
            starts = np.append(starts[:-1] + starts[-1] * np.arange(self._width)[:, None], len(keys))
            weight = None if weight is None else np.tile(weight, self._width)
        tables = self._tables(runs.slots)
        self._insert(keys, classes, weight, starts, tables, np.zeros(len(tables), np.int64))

    def accepts(self, rows: Rows) -> bool:
        low, high = (0, 1) if self._mirrored else (-np.inf, np.inf)
        known_classes = self._truth is None or between(rows.columns[self._truth], 0, 1)
        return known_classes and between(rows.columns[self._score], low, high)

    def _insert(
        self, keys: np.ndarray, classes: np.ndarray, amounts: np.ndarray | None,
        starts: np.ndarray, tables: np.ndarray, shifts: np.ndarray,
    ) -> None:  # fmt: skip
        self._progress[:2] = 0
        while needed := insert(
            keys, classes, amounts, starts, tables, self._max_bins,
            self._progress, self._directory, self._keys, self._weights, self._index, shifts,
        ):  # fmt: skip
            length = max(needed, len(self._keys) * 3 // 2, min(len(keys), self._max_bins))
            self._weights, self._index = (
                extended(self._weights, length),
                extended(self._index, length * INDEX_PER_ENTRY),
            )
            self._keys = extended(self._keys, length)  # last, since the kernel takes its length for all three

    def _entries(self, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The keys and weights of these tables, end to end, and how many each has."""
        sizes = self._directory[tables, SIZE]
        positions = np.arange(sizes.sum()) + np.repeat(self._directory[tables, OFFSET] - sizes.cumsum() + sizes, sizes)
        return self._keys[positions], self._weights.take(positions, axis=0), sizes

    def _insert_entries(
        self, keys: np.ndarray, weights: np.ndarray, sizes: np.ndarray, tables: np.ndarray, shifts: np.ndarray
    ) -> None:
        columns = weights.shape[1]
        classes = np.tile(np.arange(columns, dtype=np.int8), len(keys))
        starts = np.append(0, sizes.cumsum() * columns)
        self._insert(keys.repeat(columns), classes, weights.reshape(-1), starts, tables, shifts)

    def merge(self, other: Self, moves: Moves) -> None:
        sources, targets = self._tables(moves.source), self._tables(moves.target)
        if moves.factor is None:
            self._absorb(other, sources, targets, None)
            if other._left_out.any():
                np.add.at(self._left_out, targets, other._left_out[sources])
        elif len(sources):
            self._absorb_decayed(other, sources, targets, np.tile(moves.factor, self._width))

    def _absorb(self, other: Self, sources: np.ndarray, targets: np.ndarray, factors: np.ndarray | None) -> None:
        keys, weights, sizes = other._entries(sources)
        if factors is not None:
            weights *= factors.repeat(sizes)[:, None]
        shifts = np.zeros(len(self._directory), np.int64)
        np.maximum.at(shifts, targets[sizes > 0], other._directory[sources[sizes > 0], SHIFT])
        self._insert_entries(keys, weights, sizes, targets, shifts[targets])

    def _absorb_decayed(self, other: Self, sources: np.ndarray, targets: np.ndarray, factors: np.ndarray) -> None:
        """Fill this empty sketch, leaving out as much of each table's past as gives it the narrowest bounds."""
        _, weights, sizes = other._entries(sources)
        totals = _sums_of_runs(weights, sizes) * factors[:, None]
        shares = _shares_this_old(totals, targets, factors)

        def without(limits: np.ndarray) -> Sketch:
            trial, kept = self.blank(), shares > limits
            trial.reserve(len(self._directory) // self._width)
            trial._absorb(other, sources[kept], targets[kept], factors[kept])
            np.add.at(trial._left_out, targets[~kept], totals[~kept])
            return trial

        best = without(_SHARES_LEFT_OUT[0])
        if (blur := best._blur()).max() > _SHARES_LEFT_OUT[-1]:
            doubts = [blur, *(without(share)._blur() + 2 * share for share in _SHARES_LEFT_OUT[1:])]
            choices = np.where(blur > _SHARES_LEFT_OUT[-1], np.argmin(doubts, axis=0), 0)
            best = without(_SHARES_LEFT_OUT[choices[targets]]) if choices.any() else best
        vars(self).update(vars(best))

    def _blur(self) -> np.ndarray:
        """For each table, the chance that two rows fall in one bin, whose scores may differ."""
        _, weights, sizes = self._entries(np.arange(len(self._directory)))
        in_bin = weights.sum(axis=1, keepdims=True)
        shares = in_bin / _sums_of_runs(in_bin, sizes).repeat(sizes, axis=0)
        return _sums_of_runs(shares * shares, sizes)[:, 0] * (self._directory[:, SHIFT] > 0)

    def bins(self, slot: int, column: int = 0) -> Bins:
        table = slot * self._width + column
        offset, _, size, shift = self._directory[table].tolist()
        order = offset + np.argsort(self._keys[offset : offset + size])
        weights = self._weights.take(order, axis=0).T.copy()
        return Bins(self._keys[order], weights, shift, self._mirrored, self._left_out[table].tolist())

    def dump(self) -> dict[str, np.ndarray]:
        keys, weights, sizes = self._entries(np.arange(len(self._directory)))
        order = np.lexsort((keys, np.arange(len(sizes)).repeat(sizes)))
        arrays = {"sizes": sizes, "shifts": self._directory[:, SHIFT], "keys": keys[order], "weights": weights[order]}
        return arrays | {"left_out": self._left_out} if self._left_out.any() else arrays

    def restore(self, arrays: Mapping[str, np.ndarray], slots: int) -> None:
        sizes = stored(arrays, "sizes", np.int64, (slots * self._width,))
        shifts = stored(arrays, "shifts", np.int64, sizes.shape)
        demand(between(sizes, 0, self._max_bins) and between(shifts, 0, 63), "a sketch's size is impossible")
        keys = stored(arrays, "keys", np.uint64, (int(sizes.sum()),))
        weights = stored(arrays, "weights", np.float64, (len(keys), self._weights.shape[1]))
        demand(between(weights, 0, MOST_WEIGHT) and weights.any(axis=1).all(), "a sketch's weight is impossible")
        owners = np.arange(len(sizes)).repeat(sizes)
        low_bits = (np.uint64(1) << shifts[owners].astype(np.uint64)) - np.uint64(1)
        lowest, highest = key_range(self._mirrored)
        rising = (keys[1:] > keys[:-1]) | (owners[1:] != owners[:-1])
        in_range = (keys | low_bits >= lowest) & (keys <= highest)
        demand(rising.all() and in_range.all() and not (keys & low_bits).any(), "a sketch's keys are impossible")
        self.reserve(slots)
        self._insert_entries(keys, weights, sizes, np.arange(len(sizes)), shifts)
        if "left_out" in arrays:
            self._left_out = stored(arrays, "left_out", np.float64, self._left_out.shape)
            demand(between(self._left_out, 0, MOST_WEIGHT), "a sketch's weight is impossible")


def _sums_of_runs(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    owners = np.arange(len(sizes)).repeat(sizes)
    return np.stack([np.bincount(owners, column, len(sizes)) for column in values.T], axis=1)


def _shares_this_old(totals: np.ndarray, targets: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """For each source, the weight that its generation and the older ones bring to its target.

    It is a share of the target's lightest class, since a few negatives can sway the precision of fewer positives.
    """
    distinct, generations = np.unique(factors, return_inverse=True)
    so_far = np.zeros((targets.max() + 1, len(distinct), totals.shape[1]))
    np.add.at(so_far, (targets, generations), totals)
    so_far = so_far.cumsum(axis=1)
    lightest = np.where(so_far[:, -1] > 0, so_far[:, -1], np.inf).min(axis=1)[targets]
    return np.minimum(so_far[targets, generations].sum(axis=1), lightest) / lightest
