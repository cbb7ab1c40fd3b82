"""The score sketch: weights by bin, where a bin is the leading bits of a score's key.

Each table drops as few low bits as lets it fit in `max_bins`. That shift depends only on the set of
scores, so order, batching and merging cannot change the result, and at shift 0 it is exact.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from streammetrics._jit.steps import Step, assign, commit
from streammetrics._statistics.bins import Bins, Variants, redrawn_bins, without_each_table
from streammetrics._statistics.rows import Placed, Rows
from streammetrics._statistics.score_keys import key_range, score_keys
from streammetrics._statistics.sketch_table import COLUMNS, INDEX_PER_ENTRY, OFFSET, ONLY_BIN, SHIFT, SIZE, insert
from streammetrics._statistics.statistic import (
    MOST_WEIGHT,
    Moves,
    Redraw,
    Statistic,
    Totals,
    between,
    demand,
    extended,
    stored,
)

#: The scores of old generations can coarsen the bins long after their weight has decayed. A read leaves
#: out the oldest, up to one of these shares of the weight: the first, unless the bins then blur more than the last.
_SHARES_LEFT_OUT = np.array([1e-11, 1e-8, 1e-5, 1e-3])
#: A tie is worth reading and storing if it has most of its bin's weight, and this share of some class's.
_LIGHTEST_TIE = 1e-3
#: How many rows may pass between looks for a tie. One more is prime, so that rows in a pattern all get a turn.
_STRETCH = 250


class _Insertion(NamedTuple):
    """The first arguments of `insert`, in memory of their own."""

    keys: np.ndarray
    classes: np.ndarray | None
    amounts: np.ndarray | None
    starts: np.ndarray
    tables: np.ndarray
    least_shifts: np.ndarray
    stretch: int
    progress: np.ndarray


class Sketch(Statistic):
    """`width` tables in each slot, for the columns of `score`. `truth` names a column of 0s and 1s, if any."""

    def __init__(self, score: str, truth: str | None, width: int, mirrored: bool, max_bins: int) -> None:
        self.columns = (score, truth) if truth else (score,)
        self._width, self._mirrored, self._max_bins = width, mirrored, max_bins
        self.clear()

    @property
    def slot_bytes(self) -> int:
        return 56 * self._width

    def clear(self) -> None:
        classes = len(self.columns)
        self._directory = np.zeros((0, COLUMNS), np.int64)
        self._keys = np.zeros(0, np.uint64)
        self._weights = np.zeros((0, classes))
        self._ties = np.zeros((0, 2 * (classes - 1)))
        self._left_out = np.zeros((0, classes))
        self._index = np.zeros(0, np.uint16 if self._max_bins < 1 << 16 else np.uint32)
        self._arena_used = np.zeros(1, np.int64)
        #: The tables may have to grow, which no step can make them do. So a step only leaves its rows here.
        self._waiting: list[_Insertion] = []

    def copy(self) -> Self:
        twin = super().copy()
        twin._waiting = [rows._replace(progress=rows.progress.copy()) for rows in self._waiting]
        return twin

    def reserve(self, slots: int) -> None:
        tables = slots * self._width
        self._directory, self._left_out = extended(self._directory, tables), extended(self._left_out, tables)

    def prepare_for(self, parent: Self, slots: int = 1) -> None:
        # The merged shift cannot be lower than the parent's, and starting there saves many rebuilds.
        shifts = parent._directory[: slots * self._width, SHIFT]
        self._directory[: len(shifts), SHIFT] = shifts

    def _tables(self, slots: np.ndarray) -> np.ndarray:
        """The tables of these slots, column by column."""
        return slots if self._width == 1 else (slots * self._width + np.arange(self._width)[:, None]).reshape(-1)

    def plan_add(self, placed: Placed) -> list[Step]:
        runs = placed.runs()
        scores, *truth = map(runs.by_output, self.columns)
        keys = score_keys(scores, self._mirrored)
        classes = truth[0].flatten() if truth else None
        starts, weight = runs.starts, runs.rows.weight
        weight = None if weight is None else np.tile(weight, self._width)
        if self._width > 1:
            starts = np.append(starts[:-1] + starts[-1] * np.arange(self._width)[:, None], len(keys))
        if classes is not None and runs.rows.of(self)[0].ndim == 2 and classes.min() < 0:  # unknown cells
            weight, classes = np.where(classes < 0, 0.0, 1.0 if weight is None else weight), classes.clip(0, 1)
        tables = self._tables(runs.slots)
        shifts, progress = np.zeros(len(tables), np.int64), np.zeros(2, np.int64)
        return [(self._waiting.append, _Insertion(keys, classes, weight, starts, tables, shifts, _STRETCH, progress))]

    def accepts(self, rows: Rows) -> bool:
        scores, *truth = rows.of(self)
        low, high = (0, 1) if self._mirrored else (-np.inf, np.inf)
        return between(scores, low, high) and all(between(classes, 1 - classes.ndim, 1) for classes in truth)

    def finish(self) -> None:
        while self._waiting:
            rows = self._waiting[0]
            arena = self._keys, self._weights, self._ties
            if needed := insert(*rows, self._max_bins, self._arena_used, self._directory, *arena, self._index):
                length = max(needed, len(self._keys) * 3 // 2, min(len(rows.keys), self._max_bins))
                grown = *(extended(array, length) for array in arena), extended(self._index, length * INDEX_PER_ENTRY)
                self._keys, self._weights, self._ties, self._index = grown
            else:
                del self._waiting[:1]

    def _entries(self, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The keys and weights of these tables, end to end, and how many each has."""
        self.finish()
        sizes = self._directory[tables, SIZE]
        positions = np.arange(sizes.sum()) + np.repeat(self._directory[tables, OFFSET] - sizes.cumsum() + sizes, sizes)
        return self._keys[positions], self._weights_at(positions), sizes

    def _weights_at(self, positions: np.ndarray) -> np.ndarray:
        """Each class's weight and then, if there are two classes, each one's tie."""
        return np.concatenate([self._weights.take(positions, axis=0), self._ties.take(positions, axis=0)], axis=1)

    def _plan_entries(
        self, keys: np.ndarray, weights: np.ndarray, sizes: np.ndarray, tables: np.ndarray, shifts: np.ndarray
    ) -> list[Step]:
        """Each weight of each entry is inserted as a row. One that is all tied takes its tie with it."""
        columns, present = weights.shape[1], weights != 0
        kinds = None
        if columns > 1:
            whole = weights[:, :2] == weights[:, 2:]
            present[:, 2:] &= ~whole & _mostly_tied(weights)[:, None]
            kinds = np.tile(np.arange(ONLY_BIN, ONLY_BIN + columns, dtype=np.int8), (len(weights), 1))
            kinds[:, :2] -= whole.view(np.int8) * np.int8(ONLY_BIN)
        cells = np.flatnonzero(present)
        starts = cells.searchsorted(np.append(0, sizes.cumsum() * columns))
        rows = keys[cells // columns], None if kinds is None else kinds.take(cells), weights.take(cells)
        return [(self._waiting.append, _Insertion(*rows, starts, tables.copy(), shifts, 0, np.zeros(2, np.int64)))]

    def plan_merge(self, other: Self, moves: Moves) -> list[Step]:
        sources, targets = self._tables(moves.source), self._tables(moves.target)
        if moves.factor is not None and len(sources):
            return list(
                assign(self, **vars(self._decayed(other, sources, targets, np.tile(moves.factor, self._width))))
            )
        steps = self._plan_tables(other, sources, targets, None)
        if other._left_out.any():
            steps.append((np.add.at, self._left_out, targets, other._left_out[sources]))
        return steps

    def _plan_tables(self, other: Self, sources: np.ndarray, targets: np.ndarray, factors: Any) -> list[Step]:
        keys, weights, sizes = other._entries(sources)
        if factors is not None:
            weights *= factors.repeat(sizes)[:, None]
        shifts = np.zeros(len(self._directory), np.int64)
        np.maximum.at(shifts, targets[sizes > 0], other._directory[sources[sizes > 0], SHIFT])
        return self._plan_entries(keys, weights, sizes, targets, shifts[targets])

    def _decayed(self, other: Self, sources: np.ndarray, targets: np.ndarray, factors: np.ndarray) -> Sketch:
        """What this empty sketch becomes, leaving out as much of each table's past as gives the narrowest bounds."""
        _, weights, sizes = other._entries(sources)
        totals = _sums_of_runs(_by_class(weights), sizes) * factors[:, None]
        shares = _shares_this_old(totals, targets, factors)

        def without(limits: np.ndarray) -> Sketch:
            trial, kept = self.blank(), shares > limits
            trial.reserve(len(self._directory) // self._width)
            commit(trial._plan_tables(other, sources[kept], targets[kept], factors[kept]))
            np.add.at(trial._left_out, targets[~kept], totals[~kept])
            return trial

        best = without(_SHARES_LEFT_OUT[0])
        if (blur := best._blur()).max() > _SHARES_LEFT_OUT[-1]:
            doubts = [blur, *(without(share)._blur() + 2 * share for share in _SHARES_LEFT_OUT[1:])]
            choices = np.where(blur > _SHARES_LEFT_OUT[-1], np.argmin(doubts, axis=0), 0)
            best = without(_SHARES_LEFT_OUT[choices[targets]]) if choices.any() else best
        best.finish()
        return best

    def _blur(self) -> np.ndarray:
        """For each table, the chance that two rows fall in one bin, whose scores may differ."""
        _, weights, sizes = self._entries(np.arange(len(self._directory)))
        in_bin = _by_class(weights).sum(axis=1, keepdims=True)
        totals = _sums_of_runs(in_bin, sizes).repeat(sizes, axis=0)
        tied = weights[:, 2:].sum(axis=1, keepdims=True) * _heavy_ties(weights, sizes)[:, None]
        pairs = (in_bin / totals) ** 2 - (tied / totals) ** 2
        return _sums_of_runs(pairs, sizes)[:, 0] * (self._directory[:, SHIFT] > 0)

    def for_one_part(self, parts: int) -> Self:
        twin = copy.copy(self)
        twin._max_bins = max(self._max_bins // parts, min(self._max_bins, 64))
        return twin.blank()

    def without_each(self, slots: np.ndarray) -> Variants:
        columns = [without_each_table([self.bins(slot, column) for slot in slots]) for column in range(self._width)]
        return Variants([column[:2] for column in columns], max(column[2] for column in columns))

    def redrawn(self, slot: int, totals: Totals, redraw: Redraw) -> Variants:
        typical = totals.squared_weight / totals.weight
        return Variants([redrawn_bins(self.bins(slot, column), typical, redraw) for column in range(self._width)])

    def is_exact(self, slot: int) -> bool:
        tables = slice(slot * self._width, (slot + 1) * self._width)
        return not (self._directory[tables, SHIFT].any() or self._left_out[tables].any())

    def bins(self, slot: int, column: int = 0) -> Bins:
        self.finish()
        table = slot * self._width + column
        offset, _, size, shift, _ = self._directory[table].tolist()
        order = offset + np.argsort(self._keys[offset : offset + size])
        entries = self._weights_at(order)
        tied = weights = _by_class(entries).T.copy()
        if shift:
            tied = np.minimum(entries[:, -len(weights) :].T, weights) * _heavy_ties(entries, np.array([size]))
        keys = self._keys[order] >> np.uint64(shift) << np.uint64(shift)
        return Bins(keys, weights, shift, self._mirrored, self._left_out[table].tolist(), tied)

    def dump(self) -> dict[str, np.ndarray]:
        keys, weights, sizes = self._entries(np.arange(len(self._directory)))
        order = _order_within_runs(keys, sizes)
        keys, weights, shifts = keys[order], weights.take(order, axis=0), self._directory[:, SHIFT]
        arrays = {"sizes": sizes, "shifts": shifts, "keys": keys, "weights": _by_class(weights)}
        if shifts.any():
            dropped = shifts.astype(np.uint64).repeat(sizes)
            arrays["keys"] = keys >> dropped << dropped
            if len(ties := np.flatnonzero(_heavy_ties(weights, sizes) & (dropped > 0))):
                arrays |= {
                    "tie_bins": ties,
                    "tie_keys": keys[ties],
                    "tie_weights": np.minimum(weights[ties, 2:], weights[ties, :2]),
                }
        return arrays | {"left_out": self._left_out} if self._left_out.any() else arrays

    def restore(self, arrays: Mapping[str, np.ndarray], slots: int) -> None:
        sizes = stored(arrays, "sizes", np.int64, (slots * self._width,))
        shifts = stored(arrays, "shifts", np.int64, sizes.shape)
        demand(between(sizes, 0, self._max_bins) and between(shifts, 0, 63), "a sketch's size is impossible")
        keys = stored(arrays, "keys", np.uint64, (int(sizes.sum()),))
        weights = stored(arrays, "weights", np.float64, (len(keys), len(self.columns)))
        demand(between(weights, 0, MOST_WEIGHT) and weights.any(axis=1).all(), "a sketch's weight is impossible")
        owners = np.arange(len(sizes)).repeat(sizes)
        low_bits = (np.uint64(1) << shifts[owners].astype(np.uint64)) - np.uint64(1)
        lowest, highest = key_range(self._mirrored)
        rising = (keys[1:] > keys[:-1]) | (owners[1:] != owners[:-1])
        in_range = (keys | low_bits >= lowest) & (keys <= highest)
        demand(rising.all() and in_range.all() and not (keys & low_bits).any(), "a sketch's keys are impossible")
        entries = weights
        if weights.shape[1] == 2:
            entries = np.concatenate([weights, weights * (low_bits == 0)[:, None]], axis=1)
        if "tie_bins" in arrays:
            ties = stored(arrays, "tie_bins", np.int64, (arrays["tie_bins"].size,))
            tie_keys = stored(arrays, "tie_keys", np.uint64, ties.shape)
            tie_weights = stored(arrays, "tie_weights", np.float64, (len(ties), 2))
            possible = entries.shape[1] == 4 and between(ties, 0, len(keys) - 1)
            possible = possible and np.array_equal(tie_keys & ~low_bits[ties], keys[ties])
            demand(possible and between(tie_weights, 0, weights[ties]), "a sketch's tie is impossible")
            keys[ties], entries[ties, 2:] = tie_keys, tie_weights
        self.reserve(slots)
        commit(self._plan_entries(keys, entries, sizes, np.arange(len(sizes)), shifts))
        self.finish()
        if "left_out" in arrays:
            self._left_out = stored(arrays, "left_out", np.float64, self._left_out.shape)
            demand(between(self._left_out, 0, MOST_WEIGHT), "a sketch's weight is impossible")


def _by_class(entries: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(entries[:, :2])


def _mostly_tied(entries: np.ndarray) -> np.ndarray:
    return 2 * (entries[:, 2] + entries[:, 3]) > entries[:, 0] + entries[:, 1]


def _heavy_ties(entries: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    if entries.shape[1] == 1:
        return np.zeros(len(entries), bool)
    least = _LIGHTEST_TIE * _sums_of_runs(entries[:, :2], sizes).repeat(sizes, axis=0)
    return _mostly_tied(entries) & ((entries[:, 2] > least[:, 0]) | (entries[:, 3] > least[:, 1]))


def _order_within_runs(keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """What sorts each run of keys. Many short sorts stay in cache, and take a tenth of the time of one long one."""
    if len(keys) < 64 * len(sizes):
        return np.lexsort((keys, np.arange(len(sizes)).repeat(sizes)))
    stops = sizes.cumsum().tolist()
    runs = zip([0, *stops], stops, strict=False)
    return np.concatenate([np.zeros(0, np.intp), *(start + keys[start:stop].argsort() for start, stop in runs)])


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
