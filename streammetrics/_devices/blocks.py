"""Cutting a batch into views, so that scratch memory on the device is bounded."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

MOST_ROWS = 1 << 22
MOST_VALUES = 1 << 25


def blocks(truth: torch.Tensor, prediction: torch.Tensor) -> Iterator[tuple[slice, torch.Tensor, torch.Tensor]]:
    """Each block's place among the flattened rows, its truths and its predictions.

    `prediction` has `truth`'s shape, and perhaps one more axis. Nothing is flattened, as that could copy.
    """
    width = prediction.numel() // truth.numel()
    start = 0
    for index in _indices(truth.shape, max(1, min(MOST_ROWS, MOST_VALUES // width))):
        part = truth[index]
        yield slice(start, start + part.numel()), part, prediction[index]
        start += part.numel()


def _indices(shape: tuple[int, ...], most: int) -> Iterator[tuple[int | slice, ...]]:
    if step := most // math.prod(shape[1:]):
        return ((slice(start, start + step),) for start in range(0, shape[0], step))
    return ((first, *rest) for first in range(shape[0]) for rest in _indices(shape[1:], most))
