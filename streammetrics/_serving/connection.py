"""One name in a store, for any thread to read or change."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence

from streammetrics._errors import InputError, brief
from streammetrics._serving.contents import Contents
from streammetrics._serving.handoff import holding
from streammetrics._serving.join import JoinStatus
from streammetrics._serving.stores.interface import Store, Transaction, retry_while_busy


class Connection:
    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self.lock = threading.RLock()
        self.process = os.getpid()

    def check_process(self) -> None:
        """Before taking any lock, which a thread that the child lacks may have held."""
        if self.process != os.getpid():  # the parent's rows and receipts would be taken for this process's
            raise InputError(
                f"the Shared {self.name!r} was made before a fork that skipped Python's fork hooks. "
                "Make it in each worker, as uWSGI's --lazy-apps does"
            )

    def read(self, version: str) -> Contents:
        return Contents(self._get, version)

    def _get(self, keys: Sequence[str]) -> dict[str, bytes]:
        def attempt() -> dict[str, bytes]:
            with holding(self.lock):
                return self.store.get(self.name, keys)

        self.check_process()
        return retry_while_busy(attempt)

    @contextlib.contextmanager
    def write(self, version: str) -> Iterator[tuple[Transaction, Contents]]:
        """Begin a transaction, or raise BusyError at once."""
        self.check_process()
        with holding(self.lock), self.store.write(self.name) as transaction:
            yield transaction, Contents(transaction.get, version)

    def join_status(self, now: float) -> JoinStatus:
        def attempt() -> JoinStatus:
            tally = self.read("").tally
            with holding(self.lock):
                overdue = tally.pending and self.store.count_overdue(self.name, now - tally.ttl)
            return tally.status(min(overdue, tally.pending))

        return retry_while_busy(attempt)

    def versions(self) -> list[str | None]:
        return [version or None for version in self.read("").versions]

    def drop(self, version: str | None) -> None:
        def attempt() -> None:
            with self.write(version or "") as (transaction, contents):
                if (index := contents.index(version or "")) is not None:
                    contents.drop(index)
                    transaction.commit(contents.changes())

        if version not in (known := self.versions()):
            listed = ", ".join(map(brief, known)) or "none"
            raise InputError(f"{self.name!r} has no version {brief(version)} in {self.store.address}. It has {listed}")
        retry_while_busy(attempt)

    def disconnect(self) -> None:
        with holding(self.lock):
            self.store.disconnect()
