"""`_inputs.wide_rows` in torch operations: only a few numbers of each row leave the device."""

from __future__ import annotations

import math
from collections.abc import Collection

import torch

from streammetrics._devices.blocks import blocks
from streammetrics._devices.link import Link
from streammetrics._inputs.binary_losses import EPSILON
from streammetrics._inputs.wide_rows import ReducedColumn

Columns = dict[str, torch.Tensor]


def reduce_rows(
    link: Link, actual: torch.Tensor, scores: torch.Tensor, kind: str, needs: Collection[str]
) -> ReducedColumn:
    """`actual` holds class numbers. Rows where it holds anything else are for the host to drop or refuse."""
    buffers: Columns = {}
    for rows, truths, block in blocks(actual, scores):
        classes = truths.long().clamp(0, scores.shape[-1] - 1).unsqueeze(-1)
        for name, column in _reduce(classes, block, kind, needs).items():
            if name not in buffers:
                buffers[name] = link.buffer([actual.numel()], column.dtype)
            link.fill(buffers[name][rows], column.reshape(-1))
    return ReducedColumn({name: buffer.numpy() for name, buffer in buffers.items()})


def best_class(scores: torch.Tensor, kind: str) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each row's highest score, the first class that has it, and a score that is not allowed or else 0."""
    top, predicted = scores.max(-1)  # NaN counts as the highest
    top = top.to(torch.promote_types(top.dtype, torch.float32))
    if kind != "probabilities":
        return top, predicted, top.masked_fill(~top.isnan(), 0)
    lowest = scores.amin(-1).to(top.dtype)
    worst = torch.where(-lowest > top - 1, lowest, top)
    return top, predicted, worst.masked_fill((lowest >= 0) & (top <= 1), 0)


def _reduce(actual: torch.Tensor, scores: torch.Tensor, kind: str, needs: Collection[str]) -> Columns:
    top, predicted, offender = best_class(scores, kind)
    own = scores.gather(-1, actual)
    columns = {"predicted": predicted.int(), "offender": offender}
    if "top_k" in needs:
        earlier = torch.arange(scores.shape[-1], device=scores.device) < actual
        columns["rank"] = torch.where(earlier, scores >= own, scores > own).sum(-1, dtype=torch.int32)
    elif "calibration" in needs:  # which only asks whether the rank is 0
        columns["rank"] = (predicted != actual.squeeze(-1)).int()
    if any(name in needs for name in ("log_loss", "calibration", "brier")):
        own = own.squeeze(-1).double()
        if kind == "logits":
            columns |= _of_logits(scores, top, predicted, own, "brier" in needs)
        else:
            columns |= _of_probabilities(scores, top, actual, own, "brier" in needs)
    return columns


def _of_logits(
    scores: torch.Tensor, top: torch.Tensor, predicted: torch.Tensor, own: torch.Tensor, brier: bool
) -> Columns:
    # `top` is at least float32, so this is the block's one widened copy. An infinite top less itself is
    # NaN, and counts as the tie that it is.
    odds = (scores - top.unsqueeze(-1)).exp_().nan_to_num_(1.0)
    # Leaving the highest logit's 1 out of the sum keeps a confident row's tiny loss accurate.
    rest = odds.scatter_(-1, predicted.unsqueeze(-1), 0.0).sum(-1).double()
    gap = (top - own).nan_to_num_(0.0, posinf=math.inf)
    columns = {"loss": rest.log1p() + gap, "confidence": (1 + rest).reciprocal()}
    if brier:
        missing = rest.square() + odds.square_().sum(-1)
        columns["brier"] = (missing - 2 * (1 + rest) * (-gap).expm1()) * columns["confidence"].square()
    return columns


def _of_probabilities(
    scores: torch.Tensor, top: torch.Tensor, actual: torch.Tensor, own: torch.Tensor, brier: bool
) -> Columns:
    columns = {
        "loss": -own.clamp(EPSILON, 1 - EPSILON).log(),
        "confidence": top,
        "total": scores.sum(-1, dtype=top.dtype),
    }
    if brier:
        misses = scores.to(torch.float64, copy=True).scatter_(-1, actual, (1 - own).unsqueeze(-1))
        columns["brier"] = misses.square_().sum(-1)
    return columns
