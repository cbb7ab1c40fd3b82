"""Reading a store from outside, with no template."""

import os
import time
from typing import NamedTuple

from streammetrics._errors import FormatError
from streammetrics._serving.join import JoinStatus
from streammetrics._serving.stores import is_url, open_store
from streammetrics._serving.stores.interface import retry_while_busy
from streammetrics._tasks.accumulator import Accumulator, from_bytes


class Pooled(NamedTuple):
    """What every process has flushed under one name."""

    accumulator: Accumulator
    join_status: JoinStatus  # all zeros where late labels are not used


class StoreReader:
    """An existing store: a SQLite path or a Redis URL. Nothing is created, changed or left open.

    Every failure is a StreamMetricsError. Neither its message nor `address` holds a password.
    A missing file is an InputError, and a foreign, damaged or newer one is a FormatError.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._store = open_store(location, create=False)
        self.address = self._store.address

    def names(self) -> list[str]:
        """The names in the store, sorted."""
        try:
            return retry_while_busy(self._store.names)
        finally:
            self._store.disconnect()

    def read(self, name: str) -> Pooled:
        """The pooled accumulator and join status of one of `names()`."""
        try:
            snapshot = retry_while_busy(lambda: self._store.read(name, "", time.time()))
        finally:
            self._store.disconnect()
        if snapshot.state is None:
            raise FormatError(f"the store {self.address} holds nothing under the name {name!r}")
        return Pooled(from_bytes(snapshot.state), snapshot.tally.status(snapshot.overdue))


def is_store(location: str | os.PathLike[str]) -> bool:
    """Whether this is a URL or a SQLite file, and so not a saved accumulator."""
    if isinstance(location, str) and is_url(location):
        return True
    if not os.path.isfile(location):
        return False
    with open(location, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"
