"""Measuring what a piece of work allocates."""

import gc
import tracemalloc


def traced(measure):
    """The least that `measure()` returns in two runs, since now and then the interpreter regrows a table of its own."""
    sizes = []
    for _ in range(2):
        tracemalloc.start()
        try:
            sizes.append(measure())
        finally:
            tracemalloc.stop()
    return min(sizes)


def peak_bytes(work, *arguments, **keywords):
    def measure():
        work(*arguments, **keywords)
        return tracemalloc.get_traced_memory()[1]

    return traced(measure)


def kept_bytes(work):
    def measure():
        work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    return traced(measure)
