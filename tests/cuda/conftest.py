import pytest
import torch
from cuda_host import emulating

from pyopinion.nn.backends.cuda import tables
from pyopinion.nn.backends.cuda.plan import NoSuchKernel


@pytest.fixture(autouse=True)
def _seeded():
    """benchmarks/gpu.sh runs this folder without the conftest.py above it."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_tables(monkeypatch, tmp_path):
    """So that plans are the estimates, whatever has been measured on this card."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(tables, "SHIPPED", tmp_path / "shipped")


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
    # Few enough for clusters to take several sequences each, which is also quicker to emulate.
    request.getfixturevalue("emulator").multiprocessors = 16
    return "cpu"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """The emulator has an H100's limits, where every kernel fits. A real card may have less."""
    try:
        return (yield)
    except NoSuchKernel as error:
        if "emulator" in item._request.fixturenames:
            raise
        pytest.skip(f"on this card, {error}")
