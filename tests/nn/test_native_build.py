"""The compiled CPU module: under sanitisers, and how it is loaded."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sanitizers import build, run_sanitized_tests

import pyopinion

HERE = Path(__file__).parent


@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's sanitiser runtime")
def test_under_address_and_undefined_behaviour_sanitizers():
    tests = [
        HERE / f"test_{name}.py" for name in ("parity", "inputs", "products", "frozen", "steps")
    ]
    tree = build("sanitized", ["_cpu"], SANITIZE=True, CUDA=False)
    assert " passed" in run_sanitized_tests(
        tree, *tests, "-k", "not (cuda or arm or tracers or compiles)"
    )


def python(code, folder=None, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )


def test_an_unbuilt_checkout_says_what_to_run(tmp_path):
    source = Path(pyopinion.__file__).parent
    shutil.copytree(source, tmp_path / "pyopinion", ignore=shutil.ignore_patterns("*.so"))
    # Without the finder of an editable install, which would supply the built module.
    code = (
        "import sys; sys.meta_path = [f for f in sys.meta_path if 'editable' not in str(f).lower()]"
    )
    assert "pip install -e ." in python(f"{code}; import pyopinion.nn", tmp_path).stderr


def test_the_layers_import_nothing_else_and_obey_the_instruction_set_variable():
    code = """
import sys, torch
before = set(sys.modules)
from pyopinion.nn.extension import native
added = set(sys.modules) - before
packages = {name.split('.')[0] for name in added} - sys.stdlib_module_names
print(native.instruction_set(), packages - {'torch'})
print([name for name in added if name.startswith(('torch._dynamo', 'pyopinion.text'))])
"""
    assert python(code, PYOPINION_ISA="baseline").stdout == "baseline {'pyopinion'}\n[]\n"
    assert "'sse9' is not among" in python("import pyopinion.nn", PYOPINION_ISA="sse9").stderr
