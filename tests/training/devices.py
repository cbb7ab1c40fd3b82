"""A real GPU and a simulated one, behind the same two methods."""

import contextlib
import copy

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from streammetrics._devices.link import Link
from streammetrics._intake import gpu_batches, intake

#: Operations whose CUDA kernels neither read a value on the host nor copy from it. It is a list of what is
#: allowed, so that a new operation fails the tests until someone has checked it.
ASYNCHRONOUS = {
    *("alias", "detach", "expand", "permute", "select", "slice", "squeeze", "unsqueeze", "view", "_unsafe_view"),
    *("arange", "empty", "new_ones", "zeros", "clone", "copy_", "_to_copy", "promote_types"),
    *("add", "sub", "rsub", "mul", "neg", "pow", "pow_", "reciprocal", "exp_", "expm1", "log", "log1p"),
    *("eq", "ne", "ge", "gt", "le", "lt", "isnan", "bitwise_and", "bitwise_and_", "bitwise_or", "bitwise_not"),
    *("clamp", "masked_fill", "masked_fill_", "nan_to_num_", "where"),
    *("amin", "max", "sum", "gather", "take", "scatter_", "scatter_add_"),
}


_junk = np.random.default_rng(0)


def poison(buffer):
    """Fill it with random bytes, as recycled pinned memory may hold."""
    raw = buffer.view(-1).view(torch.uint8).numpy()
    raw[:] = _junk.integers(0, 2 if buffer.dtype == torch.bool else 256, raw.size)


class _OnlyAsynchronous(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.largest = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        assert operation.overloadpacket.__name__ in ASYNCHRONOUS, f"{operation} may wait for the GPU"
        if isinstance(result, torch.Tensor) and not operation.is_view:
            self.largest = max(self.largest, result.nbytes)
        return result


class RealGpu:
    def put(self, values):
        return torch.as_tensor(values).cuda()

    @contextlib.contextmanager
    def no_stall(self):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


class SimulatedGpu:
    """Its copies reach the host only when they are waited for, or at `catch_up`. Until then the host sees junk."""

    def __init__(self, monkeypatch):
        self.waits, self.links = 0, []
        self._storages = {}
        gpu = self

        class SlowLink(Link):
            def __init__(self, device):
                super().__init__(device)
                self._copies = []
                gpu.links.append(self)

            def reaches(self, value):
                return gpu.holds(value)

            def fill(self, buffer, tensor):
                assert not tensor.requires_grad
                self._copies.append((buffer, tensor.clone()))
                with _disable_current_modes():
                    poison(buffer)

            def send(self, array):
                with _disable_current_modes():  # the one place that may make a tensor of host data, as it pins it
                    return super().send(array)

            def arrived(self):
                return not self._copies and super().arrived()

            def deliver(self):
                copies, self._copies = self._copies, []
                with torch.inference_mode():
                    for buffer, tensor in copies:
                        super().fill(buffer, tensor)

            def wait(self):
                gpu.waits += bool(self._copies)
                self.deliver()
                super().wait()

        monkeypatch.setattr(intake, "on_gpu", self.holds)
        monkeypatch.setattr(gpu_batches, "Link", SlowLink)

    def put(self, values):
        tensor = copy.deepcopy(torch.as_tensor(values))
        self._storages[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return tensor

    def holds(self, value):
        return isinstance(value, torch.Tensor) and value.untyped_storage()._cdata in self._storages

    def catch_up(self):
        for link in self.links:
            link.deliver()

    @contextlib.contextmanager
    def no_stall(self):
        before = self.waits
        with _OnlyAsynchronous() as mode:
            yield mode
        assert self.waits == before
