"""Seeded data for the benchmarks."""

import functools
import os

import numpy as np
import torch


def binary_scores(rows, seed=0):
    rng = np.random.default_rng(seed)
    p = 1 / (1 + np.exp(-2 * rng.normal(size=rows)))
    return (rng.random(rows) < p).astype(np.int64), p


def binary_labels(rows):
    y, p = binary_scores(rows)
    return y, (p >= 0.5).astype(np.int64)


def regression_values(rows):
    rng = np.random.default_rng(0)
    y = rng.normal(size=rows)
    return y, y + rng.normal(size=rows) / 3


def tensors(*arrays):
    return [torch.from_numpy(array) for array in arrays]


def on_each_thread_count(function):
    """A torch peer on one thread and on every core. `compare` sets the count before it times each."""
    variants = []
    for count in sorted({1, os.cpu_count() or 1}):
        variant = functools.partial(function)
        variant.prepare = functools.partial(torch.set_num_threads, count)
        variants.append(variant)
    return variants


def one_read(a, b):
    """The fastest single-threaded ways that numpy has to read both arrays once."""
    wide_a, wide_b = a.view(np.int64), b.view(np.int64)
    return [
        lambda: (np.bitwise_or.reduce(wide_a), np.bitwise_or.reduce(wide_b)),
        lambda: (wide_a.max(), wide_b.max()),
        lambda: np.einsum("i,i", a, b),
    ]
