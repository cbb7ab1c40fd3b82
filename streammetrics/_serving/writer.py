"""One process's unflushed state, and getting it into the store exactly once.

What is new is packed into a numbered parcel, and the parcel does not change until a commit is known to
have worked. The commit stores that number as this writer's receipt, so a retry after a lost reply sees
that there is nothing left to do.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from streammetrics._errors import InputError, MergeError, StreamMetricsError
from streammetrics._serving.backlog import Backlog
from streammetrics._serving.join import JoinStatus, Limits, Records, join, sweep
from streammetrics._serving.log import Notice
from streammetrics._serving.payloads import Joined, Payloads
from streammetrics._serving.stores.interface import PATIENCE, Store, Transaction, retry_while_busy
from streammetrics._serving.switching import quick_switching
from streammetrics._tasks.accumulator import Accumulator, from_bytes
from streammetrics._tasks.interface import blank_like, is_empty, merge_pooling, restored_like, take_rows, task_of

#: The group that holds the rows of groups past `max_groups`. It is part of the stored layouts.
OTHER_GROUPS = "__other__"

_SHORTEST_BACKLOG = 100_000


class _Parcel(NamedTuple):
    number: int
    rows: Accumulator | None
    records: Records | None
    dropped: int


# Harmless to repeat. It stores a new name's settings, sweeps the join and removes the writer's receipt.
_EMPTY = _Parcel(0, None, None, 0)


class Writer:
    def __init__(self, template: Accumulator, store: Store, name: str, limits: Limits) -> None:
        self.local = blank_like(template)
        self.payloads = Payloads(template)
        self.backlog = Backlog(store.most_records, self.payloads.size)
        self.store, self.name, self._limits = store, name, limits
        #: Guards everything but `local` and adding to `backlog`, so no update ever waits for it.
        self.lock = threading.Lock()
        self._overflow = Notice()
        self.start_afresh()

    def start_afresh(self) -> None:
        """Become a new writer with nothing to flush, as a forked child must."""
        take_rows(self.local)
        self.backlog.clear()
        self._id, self._process = os.urandom(12).hex(), os.getpid()
        self._numbered = self._dropped = 0
        self._rows: Accumulator | None = None
        self._parcel: _Parcel | None = None
        self._has_receipt = False
        self._refusal: MergeError | None = None

    def register(self) -> None:
        """Check the settings against the store's, or store them if the name is new."""
        state = retry_while_busy(self._stored_state)
        if state is None:
            self.flush(even_if_empty=True)
            state = retry_while_busy(self._stored_state)  # another writer may have been first
        self._load(state)

    def flush(self, patience: float = PATIENCE, *, even_if_empty: bool = False) -> None:
        """Commit everything that was added before this call, or raise and keep it."""
        with self._working():
            self._collect()
            goal = self.backlog.added
        try:
            while not retry_while_busy(partial(self._send, goal, even_if_empty), patience):
                even_if_empty = False
                time.sleep(0.01)  # so that other writers and readers get a turn
        except StreamMetricsError:
            with self.lock:
                self._dropped += self.backlog.trim(max(self._limits.max_pending, _SHORTEST_BACKLOG))
            raise
        refusal, self._refusal = self._refusal, None
        if refusal is not None:
            raise refusal

    def sign_off(self) -> None:
        """After the last flush, take this writer's receipt out of the store."""
        if self._has_receipt:
            self.flush(even_if_empty=True)

    def read(self, *, unflushed: bool) -> tuple[Accumulator, JoinStatus]:
        """The pooled state, with or without what the store has not been told yet."""

        def attempt() -> tuple[Accumulator, JoinStatus]:
            with self._working():
                snapshot = self.store.read(self.name, self._id, time.time())
                pooled = self._load(snapshot.state)
                if not unflushed:
                    return pooled, snapshot.tally.status()
                self._collect()
                unsent = self._parcel is not None and self._parcel.number > snapshot.receipt
                for rows in (self._parcel.rows if self._parcel and unsent else None, self._rows):
                    if rows is not None:
                        merge_pooling(pooled, rows, OTHER_GROUPS)
                return pooled, snapshot.tally.status(snapshot.overdue)

        return retry_while_busy(attempt)

    @property
    def has_records(self) -> bool:
        parcel = self._parcel
        return self.backlog.added > self.backlog.taken or (parcel is not None and parcel.records is not None)

    def disconnect(self) -> None:
        with self.lock:
            self.store.disconnect()

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        if self._process != os.getpid():  # the parent's rows and receipts would be taken for this process's
            raise InputError(
                f"the Shared {self.name!r} was made before a fork that skipped Python's fork hooks. "
                "Make it in each worker, as uWSGI's --lazy-apps does"
            )
        with quick_switching(), self.lock:
            yield

    def _stored_state(self) -> bytes | None:
        with self._working():
            return self.store.read(self.name, self._id, time.time()).state

    def _load(self, state: bytes | None) -> Accumulator:
        if state is None:
            return blank_like(self.local)
        try:
            task_of(from_bytes(state)).settings.check_same(task_of(self.local).settings)
            return restored_like(self.local, state)
        except MergeError as error:
            raise MergeError(
                f"{self.name!r} in the store {self.store.address} has other settings than this template: "
                f"{error}. Use the stored settings, or a new name"
            ) from None

    def _collect(self) -> None:
        if is_empty(new := take_rows(self.local)):
            return
        if self._rows is None:
            self._rows = new
        else:
            self._merge(self._rows, new)

    def _send(self, goal: int, even_if_empty: bool) -> bool:
        """Commit one parcel, if there is need. Returns whether the flush is complete."""

        def complete() -> bool:
            return self._rows is None and self._parcel is None and not self._dropped and self.backlog.taken >= goal

        with self._working():
            if even_if_empty or not complete():
                self._parcel = self._parcel or self._pack()
                self._commit(self._parcel or _EMPTY)
                self._parcel = None
            return complete()

    def _pack(self) -> _Parcel | None:
        records, rows, dropped = self.backlog.take(), self._rows, self._dropped
        if rows is None and records is None and not dropped:
            return None
        self._rows, self._dropped = None, 0
        self._numbered += 1
        return _Parcel(self._numbered, rows, records, dropped)

    def _commit(self, parcel: _Parcel) -> None:
        now = time.time()
        with self.store.write(self.name, self._id, now) as transaction:
            if 0 < parcel.number <= transaction.receipt:
                return
            self._has_receipt |= parcel.number > 0
            state = None
            if parcel.number or transaction.state is None:
                state = self._apply(parcel, transaction, now)
            elif transaction.tally.pending or transaction.tally.remembered:
                sweep(transaction, transaction.tally, self._limits, now)
            transaction.commit(state, parcel.number)
        self._has_receipt = parcel.number > 0

    def _apply(self, parcel: _Parcel, transaction: Transaction, now: float) -> bytes | None:
        """Returns the new pooled state, or None if the stored one stands."""
        pooled, changed = self._load(transaction.state), transaction.state is None
        if parcel.rows is not None:
            self._merge(pooled, parcel.rows)
            changed = True
        if parcel.records is not None:
            pairs = join(transaction, transaction.tally, parcel.records, self._limits)
            if pairs.labels:
                self._count(pooled, self.payloads.decode(pairs, now))
                changed = True
        transaction.tally.expired += parcel.dropped
        return pooled.to_bytes() if changed else None

    def _merge(self, pooled: Accumulator, rows: Accumulator) -> None:
        try:
            if merge_pooling(pooled, rows, OTHER_GROUPS):
                self._log_overflow()
        except (MergeError, InputError) as error:
            self._refuse(rows.compute().count, error)

    def _count(self, pooled: Accumulator, rows: Joined) -> None:
        """Add joined pairs, in their own groups as far as there is room."""
        try:
            rows.update(pooled)
            return
        except InputError:
            pass
        own = dict.fromkeys(key for key in pooled.compute_groups() if key != OTHER_GROUPS)
        fitting = set([*(own | dict.fromkeys(rows.groups))][: task_of(pooled).settings.max_groups])
        inside, outside = rows.split(fitting, OTHER_GROUPS)
        if outside.groups:
            self._log_overflow()
        scratch = pooled.copy()
        for part in (inside, outside):
            take_rows(scratch)  # leaves the event clock, by which rows are late
            try:
                part.update(scratch)
            except InputError as error:
                self._refuse(len(part.groups), error)
            else:
                self._merge(pooled, scratch)

    def _log_overflow(self) -> None:
        limit = task_of(self.local).settings.max_groups
        self._overflow.warn(
            "%r has more than max_groups=%d groups: the rest are pooled as %r", self.name, limit, OTHER_GROUPS
        )

    def _refuse(self, count: int, error: Exception) -> None:
        """Rows that can never be merged, such as too many learned labels, must not block later ones."""
        self._refusal = MergeError(f"{count:,} rows did not fit in {self.name!r} and were dropped: {error}")
