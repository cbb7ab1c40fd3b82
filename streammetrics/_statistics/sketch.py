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
from streammetrics._statistics.sketch_table import (
    COLUMNS,
    INDEX_PER_ENTRY,
    OFFSET,
    ROOM,
    SHIFT,
    SIZE,
    insert,
    least_shift,
    merge,
)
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


class _Insertion(NamedTuple):
    """A call of `insert` or `merge` that is yet to end. Nothing may change its arguments until then."""

    kernel: Any
    arguments: tuple[Any, ...]
    #: A likely length for the arena, if that has to grow.
    room: int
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
        self._arena_used, self._expected = np.zeros(1, np.int64), 1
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

    def expect(self, merges: int) -> None:
        self._expected = merges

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
        arguments, room = (keys, classes, weight, starts, self._tables(runs.slots)), min(len(keys), self._max_bins)
        return [(self._waiting.append, _Insertion(insert, arguments, room, np.zeros(2, np.int64)))]

    def accepts(self, rows: Rows) -> bool:
        scores, *truth = rows.of(self)
        low, high = (0, 1) if self._mirrored else (-np.inf, np.inf)
        return between(scores, low, high) and all(between(classes, 1 - classes.ndim, 1) for classes in truth)

    def finish(self) -> None:
        while self._waiting:
            kernel, arguments, room, progress = self._waiting[0]
            arena = self._directory, self._keys, self._weights, self._ties, self._index
            if needed := kernel(*arguments, progress, self._max_bins, self._arena_used, *arena):
                del arena  # so that only one array at a time is held twice
                length = max(needed, len(self._keys) * 3 // 2, room)
                self._weights = extended(self._weights, length)
                self._ties = extended(self._ties, length)
                self._index = extended(self._index, length * INDEX_PER_ENTRY)
                self._keys = extended(self._keys, length)  # last, since the kernels go by its length
            else:
                del self._waiting[:1]

    def _positions(self, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the entries of these tables lie, end to end, and how many each has."""
        self.finish()
        sizes = self._directory[tables, SIZE]
        shifted = np.repeat(self._directory[tables, OFFSET] - sizes.cumsum() + sizes, sizes)
        return np.arange(len(shifted)) + shifted, sizes

    def _entries(self, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights of these tables, end to end, and how many each has."""
        positions, sizes = self._positions(tables)
        return self._weights_at(positions), sizes

    def _weights_at(self, positions: np.ndarray) -> np.ndarray:
        """Each class's weight and then, if there are two classes, each one's tie."""
        return np.concatenate([self._weights.take(positions, axis=0), self._ties.take(positions, axis=0)], axis=1)

    def _plan_entries(self, arena: Any, sources: np.ndarray, tables: np.ndarray, factors: Any = None) -> list[Step]:
        """`arena` has keys, weights and ties, and `sources` a row of their directory for each of the tables."""
        sizes, shifts = sources[:, SIZE], np.zeros(len(self._directory), np.int64)
        np.maximum.at(shifts, tables[sizes > 0], sources[sizes > 0, SHIFT])
        arriving, own = np.bincount(tables, sizes, len(shifts)), self._directory
        if factors is None and self._max_bins >= 1024:  # a factor may leave a bin without weight
            for table in np.flatnonzero((arriving + own[:, SIZE] > self._max_bins) & (shifts + own[:, SHIFT] == 0)):
                parts = (self._keys, own[table : table + 1]), (arena[0], sources[tables == table])
                shifts[table] = least_shift(self._max_bins, *parts)
        rooms = np.exp2(np.ceil(np.log2((arriving * self._expected).clip(2, self._max_bins)))).astype(np.int64)
        scales = np.ones(len(tables)) if factors is None else factors
        arguments = *arena, sources, scales, tables.copy(), shifts[tables], rooms[tables]
        room = int(self._arena_used[0] + rooms[(arriving > 0) & (rooms > own[:, ROOM])].sum())
        return [(self._waiting.append, _Insertion(merge, arguments, room, np.zeros(2, np.int64)))]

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
        other.finish()
        arena = other._keys, other._weights, other._ties
        return self._plan_entries(arena, other._directory[sources], targets, factors)

    def _decayed(self, other: Self, sources: np.ndarray, targets: np.ndarray, factors: np.ndarray) -> Sketch:
        """What this empty sketch becomes, leaving out as much of each table's past as gives the narrowest bounds."""
        weights, sizes = other._entries(sources)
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
        weights, sizes = self._entries(np.arange(len(self._directory)))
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
        positions, sizes = self._positions(np.arange(len(self._directory)))
        positions = positions.take(_order_within_runs(self._keys.take(positions), sizes))
        keys, shifts = self._keys.take(positions), self._directory[:, SHIFT]
        arrays = {"sizes": sizes, "shifts": shifts, "keys": keys, "weights": self._weights.take(positions, axis=0)}
        if shifts.any():
            weights = self._weights_at(positions)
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
        some = (weights[:, 0] + weights[:, -1]).all()
        demand(between(weights, 0, MOST_WEIGHT) and some, "a sketch's weight is impossible")
        sources = np.zeros((len(sizes), COLUMNS), np.int64)
        sources[:, OFFSET], sources[:, SIZE], sources[:, SHIFT] = sizes.cumsum() - sizes, sizes, shifts
        low_bits = ((np.uint64(1) << shifts.astype(np.uint64)) - np.uint64(1)).repeat(sizes)
        lowest, highest = key_range(self._mirrored)
        rising = np.append(True, keys[1:] > keys[:-1])
        rising[sources[sizes > 0, OFFSET]] = True
        in_range = (keys | low_bits >= lowest) & (keys <= highest)
        demand(rising.all() and in_range.all() and not (keys & low_bits).any(), "a sketch's keys are impossible")
        tied = weights if weights.shape[1] == 2 else np.zeros((len(keys), 0))
        if shifts.any():
            tied = tied * (low_bits == 0)[:, None]
        if "tie_bins" in arrays:
            ties = stored(arrays, "tie_bins", np.int64, (arrays["tie_bins"].size,))
            tie_keys = stored(arrays, "tie_keys", np.uint64, ties.shape)
            tie_weights = stored(arrays, "tie_weights", np.float64, (len(ties), 2))
            possible = weights.shape[1] == 2 and between(ties, 0, len(keys) - 1)
            possible = possible and np.array_equal(tie_keys & ~low_bits[ties], keys[ties])
            demand(possible and between(tie_weights, 0, weights[ties]), "a sketch's tie is impossible")
            tied = tied.copy()
            keys[ties], tied[ties] = tie_keys, tie_weights
        self.reserve(slots)
        commit(self._plan_entries((keys, weights, tied), sources, np.arange(len(sizes))))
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
