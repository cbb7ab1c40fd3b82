"""Copies between a device and the host that neither side waits for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from streammetrics._inputs.containers import as_array


class Link:
    """The copies of one batch.

    They join the device's current stream, so they see the tensors as they are at the call, whatever
    overwrites them next. What was fetched holds nothing until `arrived` is true or `wait` has returned.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        #: The bytes of host memory that this batch holds.
        self.size = 0
        # A copy to or from memory that is not pinned may block, whatever `non_blocking` says.
        self._pinned = device.type != "cpu"

    def reaches(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.device == self.device

    def buffer(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        buffer = torch.empty(shape, dtype=dtype, device="cpu", pin_memory=self._pinned)
        self.size += buffer.nbytes
        return buffer

    def fill(self, buffer: torch.Tensor, tensor: torch.Tensor) -> None:
        buffer.copy_(tensor, non_blocking=True)

    def fetch(self, tensor: torch.Tensor) -> torch.Tensor:
        buffer = self.buffer(tensor.shape, tensor.dtype)
        self.fill(buffer, tensor.detach())
        return buffer

    def fetch_array(self, tensor: torch.Tensor) -> np.ndarray:
        """`fetch` as an array. It is a view even of a single value, which a converter would read at once."""
        return as_array(self.fetch(tensor).view(-1), "a tensor").reshape(tensor.shape)

    def send(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        return (tensor.pin_memory() if self._pinned else tensor).to(self.device, non_blocking=True)

    def seal(self) -> None:
        """Mark the end of the copies."""
        backend = getattr(torch, self.device.type)
        self._end = backend.Event()
        self._end.record(backend.current_stream(self.device))

    def arrived(self) -> bool:
        return self._end.query()

    def wait(self) -> None:
        self._end.synchronize()
