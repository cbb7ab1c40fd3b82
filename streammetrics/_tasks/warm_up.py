"""Compiling ahead of time, by putting a spare accumulator through every kind of call."""

from __future__ import annotations

import contextlib
import itertools
import time
from typing import Any

import numpy as np

from streammetrics._errors import InputError, MergeError
from streammetrics._inputs.batch import Batch
from streammetrics._intake.feeding import feed
from streammetrics._jit.kernel import compile_for_large_batches

_DTYPES = (np.int64, np.int32, np.bool_, np.float64, np.float32)


def exercise(spare: Any) -> None:
    task, intake, now = spare._task, spare._intake, time.time()
    example, moment = task.example(), now if intake.state.clock is not None else None
    _read(spare)
    for arrays in itertools.product(*map(_in_each_dtype, example)):
        feed(intake.settled(), task, Batch(task.line_up(arrays), None, None, moment))
        # Each pair of dtypes would be one more of the direct kernel, so only the likely ones get theirs.
        names = {array.dtype.name for array in arrays}
        likely = len(names) == 1 or names <= {"int64", "float64"}
        intake.add(
            arrays,
            None if likely else np.ones(2, arrays[0].dtype if arrays[0].dtype in _DTYPES else float),
            None,
            moment,
        )
    for weight in (None, 0.5, None):
        for group in (None, "a", *[np.array([0, 1])] * 4, np.array([0, 1], np.int32), [None, None]):
            for waits in (True, False):
                with contextlib.suppress(InputError):  # max_groups may be tiny
                    times = moment and np.array([now - 1, now])
                    if waits:
                        intake.add(example, weight, group, times)
                    else:
                        feed(intake.settled(), task, Batch(task.line_up(example), weight, group, times))
        _read(spare)
    compile_for_large_batches()


def _in_each_dtype(values: np.ndarray) -> list[np.ndarray]:
    if values.dtype.kind == "O":
        return [values]
    return [values, *(cast for dtype in _DTYPES if np.array_equal(cast := values.astype(dtype), values))]


def _read(spare: Any) -> None:
    for result in (spare.compute(), *spare.compute_groups().values()):
        dict(result)
    spare.load_state_dict(spare.state_dict())
    with contextlib.suppress(MergeError):
        spare.copy().merge(spare)
