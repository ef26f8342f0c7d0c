import pytest
import torch
from cuda_host import emulating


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
