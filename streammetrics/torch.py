"""Pooling accumulators across the ranks of `torch.distributed`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TypeVar

import torch
import torch.distributed as dist

from streammetrics._errors import FormatError, InputError, MergeError, StreamMetricsError
from streammetrics._tasks.accumulator import Accumulator, from_bytes
from streammetrics._tasks.interface import blank_like, check_mergeable

__all__ = ["all_reduce"]

_Task = TypeVar("_Task", bound=Accumulator)
_ERRORS = {kind.__name__: kind for kind in (InputError, MergeError, FormatError)}


def all_reduce(accumulator: _Task, /, process_group: dist.ProcessGroup | None = None) -> _Task:
    """A new accumulator with the rows of every rank, the same on all of them. This one is unchanged.

    Every rank of the group must call it, even one without rows. If it fails on one rank it raises on
    all, and the group stays usable. Where `torch.distributed` is not set up, there is just one rank.
    """
    if not (dist.is_available() and dist.is_initialized()):
        return _empty_pool(accumulator).merge(accumulator)
    group = dist.group.WORLD if process_group is None else process_group
    if group is None or dist.get_rank(group) < 0:
        raise InputError("this rank is not in process_group, so it must not call all_reduce with it")
    # A rank that fails goes on taking part, since the others would wait for it for ever.
    failure: Exception | None = None
    try:
        pooled, own = _empty_pool(accumulator), accumulator.to_bytes()
    except Exception as error:
        failure = error
    _raise_together(failure, group)
    for rank, data in _exchange(own, group):
        if failure is None:
            failure = _merge(pooled, data, rank)
    _raise_together(failure, group)
    return pooled


def _empty_pool(accumulator: _Task) -> _Task:
    if not isinstance(accumulator, Accumulator):
        raise InputError(f"all_reduce takes one accumulator, not {type(accumulator).__name__}")
    check_mergeable(accumulator)
    return blank_like(accumulator)


def _merge(pooled: Accumulator, data: bytes, rank: int) -> Exception | None:
    try:
        pooled.merge(from_bytes(data))
    except StreamMetricsError as error:
        return type(error)(f"the accumulator of rank {rank} cannot be pooled: {error}")
    except Exception as error:
        return error
    return None


def _raise_together(failure: Exception | None, group: dist.ProcessGroup) -> None:
    """Raise this rank's own failure, or else that of the first rank to have one."""
    report = b"" if failure is None else json.dumps([type(failure).__name__, str(failure)]).encode()
    reports = list(_exchange(report, group))
    if failure is not None:
        raise failure
    if reports:
        rank, report = reports[0]
        kind, message = json.loads(report)
        raise _ERRORS.get(kind, StreamMetricsError)(f"all_reduce failed on rank {rank} with {kind}: {message}")


def _exchange(own: bytes, group: dist.ProcessGroup) -> Iterator[tuple[int, bytes]]:
    """The bytes of each rank that has any, in order. One at a time, so memory does not grow with the ranks."""
    device, ranks = _device(group), dist.get_process_group_ranks(group)
    sizes = torch.zeros(len(ranks), dtype=torch.int64, device=device)
    sizes[dist.get_rank(group)] = len(own)
    dist.all_reduce(sizes, group=group)
    for rank, size in zip(ranks, sizes.tolist(), strict=True):
        if size:
            if rank == dist.get_rank():
                data = torch.frombuffer(bytearray(own), dtype=torch.uint8).to(device)
            else:
                data = torch.empty(size, dtype=torch.uint8, device=device)
            dist.broadcast(data, rank, group)
            yield rank, data.numpy(force=True).tobytes()


def _device(group: dist.ProcessGroup) -> torch.device:
    """The CPU if the group can send from it, and otherwise this rank's accelerator."""
    # The configuration reads like "cuda:nccl" or "cpu:gloo,cuda:gloo".
    kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
    return torch.device("cpu") if "cpu" in kinds else group.bound_device_id or torch.device(kinds[0])
