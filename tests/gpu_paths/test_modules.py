"""The modules' own tests, with their CPU tensors sent to the CUDA kernels in the host harness."""

import os
import sys

from cuda_host import TREE_VARIABLE, build_harness
from sanitizers import ROOT, run

FILES = ["against_torch", "autograd", "inputs", "resets", "steps", "tracing"]


def test_the_modules_tests_pass_through_the_harness():
    files = [ROOT / "tests" / "nn" / f"test_{name}.py" for name in FILES]
    options = ["-q", "-p", "cuda_everywhere", "-k", "not onnx"]  # that export runs no kernel
    environment = {
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "tests"))),
        "CUDA_VISIBLE_DEVICES": "",
        TREE_VARIABLE: str(build_harness()),
    }
    assert " passed" in run([sys.executable, "-m", "pytest", *options, *files], **environment)
