"""The module that nvcc built: its machine code, and what it says where it cannot run."""

import re
import shutil
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from cuda_host import forget_devices
from sanitizers import run

from pyopinion.nn.backends import cuda as cuda_backend


@pytest.fixture(scope="module")
def library():
    found = find_spec("pyopinion._cuda")
    if found is None:
        pytest.skip("pyopinion was built without nvcc")
    return found.origin


@pytest.fixture(scope="module")
def dump(library):
    """Runs cuobjdump, from the toolkit or from NVIDIA's Python packages."""
    packages = find_spec("nvidia")
    folders = packages.submodule_search_locations if packages else []
    tools = [tool for folder in folders for tool in Path(folder).glob("*/bin/cuobjdump")]
    tool = shutil.which("cuobjdump") or next(iter(tools), None)
    if tool is None:
        pytest.skip("needs cuobjdump: pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm")
    return lambda *options: run([tool, *options, library], NVDISASM_PATH=str(Path(tool).parent))


def test_no_kernel_uses_local_memory(dump):
    usage = re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+) .*LOCAL:(\d+)", dump("-res-usage"))
    assert len(usage) > 200
    assert [name for name, stack, local in usage if int(stack) or int(local)] == []


def test_ptx_is_kept_for_newer_cards(dump):
    assert "sm_80.ptx" in dump("-lptx") and "sm_90.ptx" in dump("-lptx")


def test_tensor_cores_and_clusters_are_used_where_they_are_meant_to_be(dump):
    newest = max(re.findall(r"sm_(\d+)\.cubin", dump("-lelf")), key=int)
    kernels = dump("-sass", "-arch", f"sm_{newest}").split("Function : ")[1:]
    instructions = {"7Float16": "HMMA.16816.F32 ", "8Bfloat16": "F32.BF16", "4Tf32": "F32.TF32"}
    counts = Counter()
    for kernel in kernels:
        name = kernel.split()[0]
        counts.update(re.findall("MmaBlock|ThinBlock", name))
        if "cluster_scan" in name:
            counts["cluster"] += 1
            assert (
                kernel.count("UCGABAR_ARV") == kernel.count("UCGABAR_WAIT") == 1
                and "STAS" in kernel
            ), name
        expected = [text for operand, text in instructions.items() if operand in name]
        if expected:
            assert expected[0] in kernel, name
        else:
            assert not re.search("MmaBlock|ThinBlock", name) and " HMMA" not in kernel, name
    assert counts == Counter(MmaBlock=72, ThinBlock=60, cluster=64 if int(newest) >= 90 else 0)


@pytest.fixture
def asked_afresh():
    forget_devices()
    yield
    forget_devices()


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="this machine has a driver")
def test_without_a_driver_the_cause_and_cure_are_named(library, asked_afresh):
    obstacle = cuda_backend.unusable(torch.device("cpu"))
    assert "no NVIDIA driver was found: update the driver" in obstacle


def test_without_the_module_the_cause_and_cure_are_named(monkeypatch, asked_afresh):
    monkeypatch.setitem(sys.modules, "pyopinion._cuda", None)
    assert "put nvcc on the PATH" in cuda_backend.unusable(torch.device("cuda", 0))
