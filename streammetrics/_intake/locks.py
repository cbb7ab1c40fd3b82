"""Accumulators' locks, which are all held across a fork so that a child gets whole batches and free locks."""

from __future__ import annotations

import os
import threading
import weakref

from streammetrics._jit.kernel import compiling

_locks: dict[int, weakref.ref[threading.RLock]] = {}
_forking = threading.local()


def new_lock() -> threading.RLock:
    """Re-entrant, so that a signal handler which saves a checkpoint cannot deadlock its own thread."""
    lock = threading.RLock()
    key, forget = id(lock), _locks.pop
    _locks[key] = weakref.ref(lock, lambda _: forget(key, None))
    return lock


def _acquire_all() -> None:
    # No thread waits for one of these locks while it holds another, so any order is safe.
    _forking.held = [lock for reference in _locks.copy().values() if (lock := reference()) is not None]
    _forking.held.append(compiling)  # last, because a thread may wait for it with one of the others
    for lock in _forking.held:
        lock.acquire()


def _release_all() -> None:
    while _forking.held:
        _forking.held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
