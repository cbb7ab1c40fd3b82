"""A thread pool for large batches.

numba's own `parallel=True` aborts on concurrent calls or in forked children, so serial kernels that
release the GIL run on ordinary threads instead.
"""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from streammetrics._errors import InputError, brief

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

_T = TypeVar("_T")

#: A batch is never cut into more pieces than this, so more threads would sit idle.
MOST_THREADS = 8

_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_limit = min(_cores, MOST_THREADS)
_pool: ThreadPoolExecutor | None = None
_local = threading.local()


def set_num_threads(n: int) -> None:
    """Cap the threads that one large batch may use; 1 turns them off.

    Results are the same for any number. The default is the number of usable cores, up to 8.
    """
    global _limit
    if isinstance(n, bool) or not hasattr(n, "__index__") or n < 1:
        raise InputError(f"the number of threads must be a whole number of at least 1, not {brief(n)}")
    _limit = min(operator.index(n), MOST_THREADS)


def run_each(function: Callable[[Any], _T], items: Sequence[Any]) -> list[_T]:
    """`[function(item) for item in items]` on several threads. The earliest item's error is the one raised."""
    global _pool
    if len(items) == 1 or _limit == 1 or getattr(_local, "busy", False):
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    waiting = list(enumerate(items))[::-1]

    def work() -> None:
        _local.busy = True
        try:
            while not errors:
                try:
                    index, item = waiting.pop()
                except IndexError:
                    return
                try:
                    results[index] = function(item)
                except Exception as error:
                    errors[index] = error
        finally:
            _local.busy = False

    helpers = []
    try:
        if _pool is None:
            from concurrent.futures import ThreadPoolExecutor

            _pool = ThreadPoolExecutor(MOST_THREADS - 1, thread_name_prefix="streammetrics")
        for _ in range(min(_limit, len(items)) - 1):
            helpers.append(_pool.submit(work))
    except RuntimeError:  # the interpreter is shutting down, so this thread does it all
        pass
    try:
        work()
    finally:
        waiting.clear()
        for future in helpers:
            if not future.cancel():
                future.result()
    if errors:
        raise errors[min(errors)]
    return results


def _forget_pool() -> None:
    global _pool
    _pool = None  # its threads do not exist in the child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)
