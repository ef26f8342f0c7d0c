"""The host harness finds what it is there to find, and agrees with NVIDIA about mma."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from cuda_cases import call_for, excess_errors, layer_for, running
from cuda_host import TREE_VARIABLE, build_harness
from layers import tensors_in, with_gradients
from sanitizers import ROOT, run, sanitizer_environment

from pyopinion.nn.backends import autograd
from pyopinion.nn.backends.cuda.shapes import (
    CLUSTER,
    FMA,
    STEPWISE,
    TENSOR_CORES,
    THIN,
    Format,
)

HERE = Path(__file__).parent
# What is left out is slow there, and makes the same accesses as a case that stays.
SANITIZED = (
    "not gpu and not large_calls and not (test_resets and not lstm) "
    "and not (cluster and (random or BFLOAT16 or relu or gated))"
)


def outcome_of(fault, sanitize=False):
    command = [build_harness(sanitize) / "planted_faults", fault]
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        ("none", "right"),
        ("no-barrier", "wrong values"),
        ("unwritten-shared", "wrong values"),
        ("unawaited-copy", "wrong values"),
        ("shared-overrun", "outside shared memory"),
        ("misaligned", "misaligned access"),
        ("divergent-barrier", "deadlock: only some threads of a block"),
        ("divergent-shuffle", "deadlock: only some lanes of a warp"),
        ("too-many-threads", "the launch is beyond the device's limits"),
        ("unprepared", "the kernel's attributes were never set"),
        ("cluster", "right"),
        ("cluster-unopened", "a mailbox was never opened"),
        ("cluster-miscount", "deadlock: a delivery never became whole"),
        ("cluster-no-wait", "wrong values"),
        ("cluster-early-exit", "a block ended while another still used its memory"),
        ("cluster-unstarted", "a block was written to before it was known to have started"),
        ("cluster-double-arrival", "two arrivals at a cluster barrier"),
        ("cluster-overrun", "outside the cluster"),
    ],
)
def test_planted_faults_are_caught(fault, outcome):
    assert outcome_of(fault).startswith(outcome)


@pytest.mark.parametrize("barrier", [1, 2, 3])
@pytest.mark.parametrize(
    ("kind", "format"),
    [
        (FMA, Format.FLOAT32),
        (TENSOR_CORES, Format.FLOAT16),
        (THIN, Format.FLOAT16),
        (CLUSTER, Format.FLOAT16),
        (STEPWISE, Format.FLOAT32),
    ],
)
def test_a_real_kernel_fails_without_one_of_its_barriers(emulator, kind, format, barrier):
    emulator.multiprocessors = 4
    layer = layer_for("gru", "cpu", format, 120)
    call = call_for(layer, [3, 3, 3])

    def errors_in_any_order():
        with running(kind, format):
            return [excess_errors(layer, call, format) for emulator.order in (0, 1)]

    assert not any(errors_in_any_order())
    emulator.skipped_barrier = barrier
    assert any(errors_in_any_order())


@pytest.fixture(params=["forward", "backward"])
def cluster_pass(request, emulator):
    """Runs one pass of three steps, and so three deliveries, on a cluster of three blocks."""
    layer = layer_for("lstm", "cpu", Format.FLOAT16, 80, bidirectional=False)
    call = call_for(layer, [3], "dense")
    with running(CLUSTER, Format.FLOAT16):
        results = autograd.run(call)
        if request.param == "forward":
            yield lambda: tensors_in(autograd.run(call))
        else:
            yield lambda: with_gradients(results, call.differentiable())


def test_a_real_cluster_fails_without_its_barrier(emulator, cluster_pass):
    emulator.skipped_cluster_barrier = 1
    with pytest.raises(RuntimeError, match="have started"):
        cluster_pass()


@pytest.mark.parametrize("delivery", [1, 2, 3])
def test_a_real_cluster_fails_without_one_of_its_waits(emulator, cluster_pass, delivery):
    expected, actual = cluster_pass(), None
    emulator.skipped_delivery = delivery
    with suppress(RuntimeError):  # if the harness does not stop it, the values are wrong
        actual = cluster_pass()
    assert actual is None or not all(map(torch.equal, actual, expected))


@pytest.mark.parametrize("order", [0, 1])
def test_a_block_that_leaves_a_real_cluster_early_is_caught(emulator, cluster_pass, order):
    emulator.order, emulator.early_exit = order, 3
    with pytest.raises(RuntimeError, match="a block ended while another still used its memory"):
        cluster_pass()


def test_a_write_past_a_tensor_is_caught_by_address_sanitizer():
    assert "right" in outcome_of("none", sanitize=True)
    assert "heap-buffer-overflow" in outcome_of("global-overrun", sanitize=True)


def test_kernels_under_address_and_undefined_behaviour_sanitizers():
    command = [sys.executable, "-m", "pytest", "-qx", "--capture=sys", "-k", SANITIZED]
    tests = [HERE / "test_kernels.py", HERE / "test_backend.py"]
    environment = {**sanitizer_environment(), TREE_VARIABLE: str(build_harness(sanitize=True))}
    assert " passed" in run([*command, *tests], **environment)


def test_mma_layouts_agree_with_cute(tmp_path):
    cutlass, nvcc = find_spec("cutlass_library"), shutil.which("nvcc")
    if cutlass is None or nvcc is None:
        pytest.skip("needs nvcc, and CuTe's headers: pip install --no-deps nvidia-cutlass")
    headers = Path(cutlass.origin).parent / "source" / "include"
    source, program = ROOT / "tests/cuda/harness/fragments_check.cpp", tmp_path / "check"
    run([nvcc, "-std=c++17", "-w", f"-I{headers}", source, "-o", program])
    assert run([program]) == "1344 agree, 0 differ\n"  # every entry of three instructions
