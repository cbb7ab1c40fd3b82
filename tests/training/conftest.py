import pytest


@pytest.fixture
def simulated(monkeypatch):
    """Makes CPU tensors take the path of GPU tensors, on a device that is always behind the host."""
    pytest.importorskip("torch")
    from tests.training.devices import SimulatedGpu

    return SimulatedGpu(monkeypatch)


@pytest.fixture(params=["simulated", "cuda"])
def gpu(request):
    """The simulated GPU, and a real one where there is one."""
    torch = pytest.importorskip("torch")
    if request.param == "simulated":
        return request.getfixturevalue("simulated")
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    from tests.training.devices import RealGpu

    return RealGpu()


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes every batch count as large, and cuts it into many blocks."""
    pytest.importorskip("torch")
    monkeypatch.setattr("streammetrics._intake.gpu_batches.SMALLEST_FOR_DEVICE", 1)
    monkeypatch.setattr("streammetrics._devices.blocks.MOST_ROWS", 37)
    monkeypatch.setattr("streammetrics._devices.counting._MOST_LANES", 4)
