"""Compiling ahead of time, by putting a spare accumulator through every kind of call."""

from __future__ import annotations

import contextlib
import time
from typing import Any

import numpy as np

from streammetrics._errors import InputError, MergeError
from streammetrics._inputs.batch import Batch
from streammetrics._jit.kernel import compile_for_large_batches
from streammetrics._tasks.intake import Intake

_DTYPES = (np.int64, np.int32, np.bool_, np.float64, np.float32)


def exercise(original: Any) -> None:
    spare = original._blank()
    truth, prediction = spare._reader.example()
    now = time.time()
    moment = now if spare._timeline is not None else None
    for truths in _in_each_dtype(truth):
        for predictions in _in_each_dtype(prediction):
            # The general path serves whatever the direct kernel does not.
            spare._feed(Batch(spare._reader.pair(truths, predictions), None, None, moment))
            if truths.dtype == predictions.dtype or {truths.dtype.name, predictions.dtype.name} <= {"int64", "float64"}:
                Intake.update(spare, truths, predictions, time=moment)
    for weight in (None, 0.5, None):
        for group in (None, "a", np.array([0, 1]), np.array([0, 1]), np.array([0, 1]), np.array([0, 1]), [None, None]):
            with contextlib.suppress(InputError):  # max_groups may be tiny
                Intake.update(
                    spare, truth, prediction, sample_weight=weight, group=group, time=moment and [now - 1, now]
                )
        _read(spare)
    _read(original._blank())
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
        spare._blank().merge(spare)
