"""What a store must do. It keeps bytes and counts under names, and knows no metric."""

import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeVar

from streammetrics._errors import FormatError, StreamMetricsError
from streammetrics._serving.join import Table, Tally

LAYOUT_VERSION = 1

# How long a store remembers the last commit of a writer that never closed, in seconds.
RECEIPT_HORIZON = 7 * 24 * 3600.0

# After a long pause, overdue entries leave this many at a time, so that no commit takes long.
MOST_SWEPT = 100_000

# How long to wait for a busy store, in seconds.
PATIENCE = 5.0

_T = TypeVar("_T")
_jitter = random.SystemRandom()  # differs between forked workers, and leaves the user's seed alone


class StoreError(StreamMetricsError, OSError):
    """The store is locked, full or out of reach. A later try may work."""


class BusyError(StoreError):
    """Another writer was in the way. It is worth trying again at once."""


class Stored(NamedTuple):
    """What a store holds under one name, at one moment."""

    state: bytes | None  # an accumulator's bytes; None if the name is new
    tally: Tally
    overdue: int  # waiting entries that have run out of time since the tally was written
    receipt: int  # the number of the asking writer's last commit, or 0


class Transaction(Table, Protocol):
    """One all-or-nothing change under one name. The join's payloads are bytes."""

    state: bytes | None
    tally: Tally  # changed in place
    receipt: int

    def commit(self, state: bytes | None, receipt: int) -> None:
        """Make the change, with a new accumulator (None keeps the old one) and this writer's receipt.

        A receipt of 0 removes the writer's. Other writers' go once they are past the horizon.
        """


class Store(Protocol):
    """One connection, for one thread at a time. Failures are StoreErrors or FormatErrors."""

    address: str  # safe to log
    most_records: int  # of the join's, in one commit, so that other writers never wait long

    def names(self) -> list[str]:
        """The names in the store, sorted."""

    def read(self, name: str, writer: str, now: float) -> Stored:
        """Read without writing, and without waiting for writers."""

    def write(self, name: str, writer: str, now: float) -> AbstractContextManager[Transaction]:
        """Begin a transaction, or raise BusyError at once. Leaving it uncommitted undoes it."""

    def disconnect(self) -> None:
        """Close the connection. The next use opens a new one."""


def check_version(version: int | str, address: str) -> None:
    if str(version) != str(LAYOUT_VERSION):
        raise FormatError(
            f"the store {address} has layout version {version} and this release reads version "
            f"{LAYOUT_VERSION}: it needs a newer release of streammetrics"
        )


def retry_while_busy(attempt: Callable[[], _T], seconds: float = PATIENCE) -> _T:
    """Repeat `attempt` while the store is busy. The waiting is done here, with no lock held."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except BusyError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(_jitter.uniform(0.001, 0.02))
