"""Keeping a flush moving beside busy threads.

SQLite, sockets and numpy release the GIL hundreds of times in one flush. Each time, getting it back
from a busy thread takes Python's switch interval of 5 ms, and far longer if that thread makes short
numpy calls, since each restarts the wait. A flush would then hold the store's lock for many seconds.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

_INTERVAL = 1e-4

_lock = threading.RLock()
_users = 0
_usual = _lowered = 0.0


@contextlib.contextmanager
def quick_switching() -> Iterator[None]:
    """Shorten the switch interval while any thread is inside."""
    global _users, _usual, _lowered
    with _lock:
        if not _users:
            _usual = sys.getswitchinterval()
            _set(min(_usual, _INTERVAL))
            _lowered = sys.getswitchinterval()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _leave(1)


def _leave(count: int) -> None:
    global _users
    _users -= count
    if count and not _users and sys.getswitchinterval() == _lowered:  # or else the application has set its own
        _set(_usual)


def _set(seconds: float) -> None:
    sys.setswitchinterval(seconds + 1e-7)  # it is rounded down to whole microseconds


def _after_fork_in_child() -> None:
    _leave(_users)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork_in_child)
