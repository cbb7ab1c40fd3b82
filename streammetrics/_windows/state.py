"""What every way of holding rows has in common: groups, their limit and learned labels."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from streammetrics._inputs.keys import Key, Label, group_key, key_from_json, key_order, key_to_json, label_key
from streammetrics._inputs.labels import MOST_LEARNED_LABELS
from streammetrics._inputs.vocabulary import Encoded, Vocabulary, factorize
from streammetrics._settings.settings import Settings
from streammetrics._statistics.bundle import Bundle
from streammetrics._statistics.counts import LARGEST_MATRIX
from streammetrics._statistics.rows import Rows
from streammetrics._statistics.statistic import MOST_ROWS, demand

#: The group codes of rows that have no key. The key None is always code 0.
UNGROUPED = Encoded(np.zeros(1, np.int32), [], 1, True)


class Chunk(NamedTuple):
    """Checked rows on their way into a state."""

    rows: Rows
    #: A code for each row, or one for all.
    groups: Encoded = UNGROUPED
    #: Epoch seconds for each row, where they were given.
    times: np.ndarray | None = None
    #: The system clock when the rows arrived.
    clock: float = 0.0
    #: Rows from `update_one` were found a group and a pane when they were buffered.
    admitted: bool = False

    def take(self, rows: np.ndarray | slice) -> Chunk:
        groups = self.groups if len(self.groups.codes) == 1 else self.groups.take(rows)
        return self._replace(
            rows=self.rows.take(rows), groups=groups, times=None if self.times is None else self.times[rows]
        )


class Pooled(NamedTuple):
    """A copy of the live statistics, with a slot for each key."""

    keys: Sequence[Any]
    bundle: Bundle
    labels: Sequence[Label]


class NoRoomError(Exception):
    """This group is one too many. The caller knows which public error that is."""

    def __init__(self, key: Key) -> None:
        self.key = key


class State(ABC):
    """Everything that an accumulator has accumulated. A method that raises has changed nothing."""

    def __init__(self, settings: Settings, template: Bundle) -> None:
        self.settings = settings
        self.bundle = template.blank()
        self.groups = Vocabulary([None], group_key)
        self.learned = Vocabulary([], label_key) if settings.learns_labels else None
        self.skipped = self.late = 0

    @abstractmethod
    def add(self, chunk: Chunk) -> None: ...

    @abstractmethod
    def absorb(self, other: Self, overflow: Key = None) -> int:
        """Add the rows of `other`, as if they came after these.

        Groups that do not fit go to the key `overflow`, if there is one. Returns how many did.
        """

    @abstractmethod
    def pool(self, by: Literal["all", "group", "pane"], now: float | None = None, final: bool = False) -> Pooled:
        """`final` says that a reset follows, so rows from a fast clock cannot wait for their pane."""

    @abstractmethod
    def _dump(self) -> tuple[np.ndarray, dict[str, Any], dict[str, np.ndarray]]:
        """The group code of each stored cell or row, the rest of the header, and the other arrays."""

    @abstractmethod
    def _restore(self, codes: np.ndarray, header: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> None: ...

    def sequel(self) -> Self:
        """An empty state whose clock goes on from this one's."""
        return type(self)(self.settings, self.bundle)

    def scratch(self) -> Self:
        """A sequel for part of a batch, which this state absorbs once all of the batch has passed."""
        twin = self.sequel()
        twin.learned = self.learned
        return twin

    def copy(self) -> Self:
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if hasattr(value, "copy"):
                setattr(twin, name, value.copy())
        return twin

    def has_place(self, key: Key) -> bool:
        """Whether a row of this group is sure to be admitted."""
        return key in self.groups.codes and (key is not None or len(self.groups) <= self.settings.max_groups)

    def _crowded(self, groups: Encoded) -> bool:
        """Whether these groups fit only if some known ones have no rows."""
        if len(self.groups) + len(groups.new) <= self.settings.max_groups:
            return False
        return bool(groups.new) or not groups.codes.all()

    def _left_out(self, groups: Encoded, staying: np.ndarray) -> list[Key]:
        """The groups that find no place beside those with the codes `staying`."""
        keys = self.groups.keys + groups.new
        live = np.zeros(len(keys), bool)
        live[staying] = True
        arriving = factorize(groups.codes[~live[groups.codes]].astype(np.int64))[0]
        room = max(0, self.settings.max_groups - np.count_nonzero(live))
        return [keys[code] for code in arriving[room:].tolist()]

    def _admit(self, chunk: Chunk, staying: Callable[[], np.ndarray]) -> bool:
        """Number the chunk's new groups or raise. Returns whether groups without rows must now be forgotten."""
        crowded = not chunk.admitted and self._crowded(chunk.groups)
        if crowded and (left_out := self._left_out(chunk.groups, staying())):
            raise NoRoomError(left_out[0])
        self.groups.extend(chunk.groups.new)
        return crowded

    def _forget_groups(self, codes: np.ndarray) -> np.ndarray:
        """Keep only these groups, in the same order, and return their new codes."""
        kept = np.union1d(codes, [0]).astype(np.int64)
        self.groups = Vocabulary([self.groups.keys[code] for code in kept.tolist()], group_key)
        return np.searchsorted(kept, codes)

    def _sorted_groups(self, codes: np.ndarray) -> tuple[list[Key], np.ndarray]:
        """The distinct groups among these in sorted order, and each one's position there."""
        present = np.flatnonzero(np.bincount(codes)).tolist()
        present.sort(key=lambda code: key_order(self.groups.keys[code]))
        positions = np.zeros(len(self.groups), np.int64)
        positions[present] = np.arange(len(present))
        return [self.groups.keys[code] for code in present], positions[codes]

    def _fit_classes(self) -> None:
        """Make room for the labels learned so far, in steps so that it is seldom needed."""
        if self.learned is not None and len(self.learned) > (classes := self.bundle.members["base"].classes):
            room = max(len(self.learned), classes * 3 // 2)
            room = min(room, LARGEST_MATRIX) if len(self.learned) <= LARGEST_MATRIX else room
            self.bundle = self.bundle.renumbered(np.arange(classes), room)

    def _sorted_labels(self) -> tuple[list[Label], np.ndarray]:
        """The learned labels in sorted order, and each one's position there."""
        assert self.learned is not None
        labels = sorted(self.learned.keys, key=key_order)
        return labels, np.argsort(self.learned.encode_list(labels).codes)

    def _in_label_order(self, keys: Sequence[Any], bundle: Bundle) -> Pooled:
        if self.learned is None:
            return Pooled(keys, bundle, self.settings.classes)
        labels, positions = self._sorted_labels()
        return Pooled(keys, bundle.renumbered(positions, len(labels)), labels)

    def dump(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        codes, header, arrays = self._dump()
        keys, positions = self._sorted_groups(codes)
        header |= {"groups": list(map(key_to_json, keys)), "skipped": self.skipped, "late": self.late}
        if self.learned is not None:
            header["learned_labels"] = self._sorted_labels()[0]
        return header, {"groups": positions, **arrays}

    def restore(self, header: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """Fill this empty state from the output of `dump`, trusting none of it."""
        self.skipped, self.late = header["skipped"], header["late"]
        demand(all(type(n) is int and 0 <= n <= MOST_ROWS for n in (self.skipped, self.late)), "a count is impossible")
        if self.learned is not None:
            labels = _distinct(header["learned_labels"], label_key, MOST_LEARNED_LABELS)
            self.learned.extend(labels)
            self._fit_classes()
        # Besides max_groups, there may be an overflow key and buffered rows without a key.
        encoded = self.groups.encode_list(_distinct(header["groups"], key_from_json, self.settings.max_groups + 2))
        self.groups.extend(encoded.new)
        positions = arrays.pop("groups")
        demand(positions.ndim == 1 and positions.dtype.kind == "i", "its groups are not a list")
        demand(np.array_equal(np.unique(positions), np.arange(len(encoded.codes))), "its groups do not match its keys")
        self._restore(encoded.codes[positions], header, arrays)


def _distinct(values: Any, normalise: Callable[[Any], Any], limit: int) -> list[Any]:
    demand(isinstance(values, list) and len(values) <= limit, "it has too many labels or groups")
    keys = list(map(normalise, values))
    demand(len(set(keys)) == len(keys), "a label or group is listed twice")
    return keys
