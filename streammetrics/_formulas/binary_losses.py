"""Per-row losses of binary probabilities and logits."""

from __future__ import annotations

import numpy as np

from streammetrics._jit.kernel import In, Out, kernel
from streammetrics._jit.vector_math import exp_negative, log_positive

EPSILON = float(np.finfo(np.float64).eps)


@kernel
def _probability_losses(probabilities: In, actual: In, losses: Out) -> None:
    for i in range(probabilities.size):
        given = probabilities[i] if actual[i] == 1 else 1.0 - probabilities[i]
        given = given if given > EPSILON else EPSILON
        losses[i] = -log_positive(given if given < 1.0 - EPSILON else 1.0 - EPSILON)


@kernel
def _logit_losses(logits: In, actual: In, losses: Out) -> None:
    for i in range(logits.size):
        against = -logits[i] if actual[i] == 1 else logits[i]
        odds = exp_negative(-abs(against))
        rounded = 1.0 + odds
        # The last term restores what rounding took from 1 + odds, which makes this log1p.
        softplus = log_positive(rounded) + (odds - (rounded - 1.0)) / rounded
        losses[i] = softplus + (against if against > 0.0 else 0.0)


@kernel
def _sigmoid(logits: In, probabilities: Out) -> None:
    for i in range(logits.size):
        odds = exp_negative(-abs(logits[i]))
        probabilities[i] = (1.0 if logits[i] >= 0.0 else odds) / (1.0 + odds)


def log_losses(scores: np.ndarray, actual: np.ndarray, logits: bool) -> np.ndarray:
    losses = np.empty_like(scores)
    (_logit_losses if logits else _probability_losses)(scores, actual, losses)
    return losses


def sigmoid(logits: np.ndarray) -> np.ndarray:
    probabilities = np.empty_like(logits)
    _sigmoid(logits, probabilities)
    return probabilities


@kernel
def _squared_misses(probabilities: In, actual: In, misses: Out) -> None:
    for i in range(probabilities.size):
        miss = probabilities[i] - (1.0 if actual[i] == 1 else 0.0)
        misses[i] = miss * miss


def squared_misses(probabilities: np.ndarray, actual: np.ndarray) -> np.ndarray:
    misses = np.empty_like(probabilities)
    _squared_misses(probabilities, actual, misses)
    return misses
