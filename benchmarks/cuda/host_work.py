"""The host's work in one training call on CUDA, measured without a GPU.

    python benchmarks/cuda/host_work.py [OTHER_CHECKOUT]

The CUDA back end runs on CPU tensors, as under the tests' harness, but our launches do nothing.
Calls and launches are counted at the real sizes. Time is taken on the same layers made tiny, so
that torch's arithmetic is negligible too. It leaves out what the driver and cuBLAS add to a launch.
Another checkout, built in place, is measured in alternate rounds.
"""

import argparse
import ctypes
import json
import os
import re
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
# Fields of pyopinion.diagnostics.cases.Case, which each checkout imports for itself.
CASES = {
    "ReLU 3 x 100, both ways, packed": ("relu", 300, 100, 3, True, 80, 27, "packed"),
    "gated 50, both ways, lengths=": ("gated", 50, 50, 1, True, 64, 9, "lengths"),
    "LSTM 50, packed": ("lstm", 200, 50, 1, False, 576, 17, "packed"),
    "LSTM 128, dense": ("lstm", 128, 128, 1, False, 32, 256, "dense"),
}
TINY = {"features": 4, "hidden": 4, "batch": 4, "steps": 3}
ROUNDS, CALLS = 25, 100

# Linked ahead of the emulator, whose `launch` it displaces.
STUB = """
extern "C" { __attribute__((visibility("default"))) long stubbed_launches; }
namespace pyopinion::cuda {
struct Grid;
void launch(const void*, const Grid&, unsigned long, const void*,
            void (*)(const void*, const void*)) {
  ++stubbed_launches;
}
}
"""
# A torch call is a launch unless it, and all that it calls, only allocates or describes memory.
IDLE = re.compile(
    r"aten::(\w*empty\w*|as_strided|view|\w*reshape\w*|flatten|t|transpose|select|slice|narrow|unbind"
    r"|chunk|split\w*|\w*squeeze|detach|alias|resolve_\w+|to|contiguous|item|_local_scalar_dense)"
)


def build(checkout: Path, tree: Path) -> None:
    tree.mkdir(parents=True, exist_ok=True)
    (tree / "stub.cpp").write_text(STUB)
    linking = f"{tree / 'stub.cpp'} -O2 -Wl,--allow-multiple-definition"
    options = [f"-DPython_EXECUTABLE={sys.executable}", "-DPYOPINION_CUDA_HARNESS=1"]
    for command in (
        ["-S", checkout, "-B", tree, "-GNinja", f"-DCMAKE_MODULE_LINKER_FLAGS={linking}", *options],
        ["--build", tree, "--target", "_cuda"],
    ):
        subprocess.run(["cmake", *map(str, command)], check=True, stdout=subprocess.DEVNULL)


def count(train: Callable[[], object], stubbed: ctypes.c_long) -> dict[str, int]:
    """A torch call is one launch at most, and so is an upload, though here it copies nothing."""
    import torch

    def launches(event: Any) -> bool:
        if event.input_dtypes[:1] == ["long int"]:  # lengths, which stay on the host
            return False
        works = event.name.startswith("aten::") and not IDLE.fullmatch(event.name)
        return works or any(map(launches, event.cpu_children))

    def outermost(event: Any) -> bool:
        parent = event.cpu_parent
        return parent is None or (not parent.name.startswith("aten::") and outermost(parent))

    train()
    stubbed.value = 0
    uploads: list[bool] = []
    recorded = mock.patch.object(torch.Tensor, "to", _recording(torch.Tensor.to, uploads))
    with recorded, torch.autograd.profiler.profile(record_shapes=True) as profile:
        train()
    calls = [e for e in profile.function_events if e.name.startswith("aten::") and outermost(e)]
    return {
        "aten calls": len(calls),
        "launches": stubbed.value + sum(uploads) + sum(map(launches, calls)),
    }


def _recording(to: Callable[..., Any], uploads: list[bool]) -> Callable[..., Any]:
    def recorded(*arguments: Any, **options: Any) -> Any:
        uploads.append(options.get("non_blocking", False))
        return to(*arguments, **options)

    return recorded


def serve() -> None:
    """In the process of one checkout: answers each case's name with its counts and one round."""
    import torch

    from pyopinion.diagnostics.cases import Case, make_problem
    from pyopinion.diagnostics.contenders import ours

    harness = import_module("cuda_host")
    library = ctypes.CDLL(harness.load_harness().__file__)
    stubbed = ctypes.c_long.in_dll(library, "stubbed_launches")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # no scan writes its results, so products read rubbish
    with harness.emulating():
        torch.use_deterministic_algorithms(False)  # which would fill every new tensor
        counts, tiny = {}, {}
        for name, fields in CASES.items():
            counts[name] = count(ours(make_problem(Case(*fields))).train, stubbed)
            tiny[name] = ours(make_problem(replace(Case(*fields), **TINY))).train
            if count(tiny[name], stubbed) != counts[name]:
                sys.exit(f"{name} takes another route when it is tiny")
        for name in map(str.strip, sys.stdin):
            seconds = timeit.timeit(tiny[name], number=CALLS) / CALLS
            print(json.dumps(counts[name] | {"us": seconds * 1e6}), flush=True)


def rounds_of(checkout: Path, tree: Path) -> Iterator[dict[str, float]]:
    """Each round goes through CASES in order."""
    paths = os.pathsep.join([str(checkout), str(checkout / "tests")])
    environment = {**os.environ, "PYTHONPATH": paths, "PYOPINION_HARNESS_TREE": str(tree)}
    environment["KINETO_LOG_LEVEL"] = "6"  # the profiler announces each start
    command = [sys.executable, __file__, "--serve"]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as server:
        assert server.stdin and server.stdout
        for name in [*CASES] * ROUNDS:
            print(name, file=server.stdin, flush=True)
            yield json.loads(server.stdout.readline() or sys.exit(f"{checkout} did not run"))


def main() -> None:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("other", nargs="?", type=Path, help="a checkout to compare with")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve()
    checkouts = {"this": ROOT} | ({"other": options.other.resolve()} if options.other else {})
    sides = []
    for label, checkout in checkouts.items():
        tree = ROOT / "build" / "host-work" / f"{label}-{checkout.name}"
        build(checkout, tree)
        sides.append(rounds_of(checkout, tree))
    results = list(zip(*sides, strict=True))

    print(f"{'':33}{'':7}{'aten calls':>11}{'launches':>10}{'host us':>9}{'ratio':>7}")
    for index, name in enumerate(CASES):
        rounds = results[index :: len(CASES)]
        for side, label in enumerate(checkouts):
            first, time = rounds[0][side], statistics.median(r[side]["us"] for r in rounds)
            figures = f"{first['aten calls']:11}{first['launches']:10}{time:9.0f}"
            if side == 0 and options.other:
                figures += f"{statistics.median(a['us'] / b['us'] for a, b in rounds):7.2f}"
            print(f"{'' if side else name:33}{label:7}{figures}")


if __name__ == "__main__":
    main()
