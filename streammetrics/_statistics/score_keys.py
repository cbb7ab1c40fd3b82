"""Order-preserving 64-bit keys for scores, whose leading bits are the sketch's bins.

A score's key is its float bits, reordered so that keys sort as scores do. Floats crowd near 0, so
for probabilities the upper half mirrors the lower about 0.5, which resolves both tails alike.
"""

from __future__ import annotations

import math

import numpy as np

from streammetrics._jit.kernel import In, Out, kernel
from streammetrics._jit.vector_math import float_bits

_SIGN = 1 << 63
_HALF = 0x3FE0000000000000  # the bits of 0.5
_INFINITY = 0x7FF0000000000000


@kernel
def _keys(scores: In, mirrored: bool, keys: Out) -> None:
    for i in range(scores.size):
        score = scores[i] + 0.0  # makes -0.0 equal to 0.0
        bits = 2 * _HALF - float_bits(1.0 - score) if mirrored & (score > 0.5) else float_bits(score)
        keys[i] = bits ^ ((bits >> 63) | -_SIGN)


def score_keys(scores: np.ndarray, mirrored: bool) -> np.ndarray:
    keys = np.empty(scores.size, np.uint64)
    _keys(scores.reshape(-1), mirrored, keys)
    return keys


def key_range(mirrored: bool) -> tuple[np.uint64, np.uint64]:
    """The keys of the lowest and the highest score."""
    low, high = (_SIGN, _SIGN + 2 * _HALF) if mirrored else (_SIGN - 1 - _INFINITY, _SIGN + _INFINITY)
    return np.uint64(low), np.uint64(high)


def lowest_scores(keys: np.ndarray, mirrored: bool) -> np.ndarray:
    """For each key, the lowest score whose key is at least that."""
    keys = np.clip(keys, *key_range(mirrored))
    bits = np.where(keys >= np.uint64(_SIGN), keys ^ np.uint64(_SIGN), ~keys)
    if not mirrored:
        return bits.view(np.float64) + 0.0
    upper = bits > np.uint64(_HALF)
    tail = np.where(upper, np.uint64(2 * _HALF) - bits, bits).view(np.float64)
    scores = np.where(upper, 1.0 - tail, tail)
    return np.where(upper & (1.0 - scores > tail), np.nextafter(scores, math.inf), scores)
