"""A pytest plugin, `-p cuda_everywhere`, that sends any test's CPU tensors to the CUDA kernels."""

import pytest
from cuda_host import emulating


@pytest.fixture(autouse=True)
def _emulated():
    with emulating():
        yield
