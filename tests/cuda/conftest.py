import pytest
import torch
from cuda_host import emulating


@pytest.fixture(autouse=True)
def _seeded():
    """benchmarks/gpu.sh runs this folder without the conftest.py above it."""
    torch.manual_seed(0)


@pytest.fixture
def emulator():
    """Sends CPU tensors to the CUDA back end and its kernels. Yields the emulator's controls."""
    with emulating() as controls:
        yield controls


@pytest.fixture(params=["emulated", "gpu"] if torch.cuda.is_available() else ["emulated"])
def target(request):
    """The device whose tensors reach the CUDA kernels."""
    if request.param == "gpu":
        return "cuda"
    request.getfixturevalue("emulator")
    return "cpu"
