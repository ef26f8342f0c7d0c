"""A pytest plugin, `-p cuda_everywhere`, under which any test's CPU tensors meet the CUDA kernels."""

import pytest
from cuda_host import emulating


@pytest.fixture(autouse=True)
def _emulated():
    with emulating():
        yield
