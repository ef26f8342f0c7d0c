from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

if find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")
else:  # benchmarks/gpu.sh runs where nothing can be installed
    collect_ignore = [
        path
        for path in Path(__file__).parent.rglob("test_*.py")
        if "hypothesis" in path.read_text()
    ]

    def pytest_terminal_summary(terminalreporter):
        terminalreporter.line("hypothesis is not installed, so the files that use it were left out")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"], scope="session")
def device(request):
    return request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
