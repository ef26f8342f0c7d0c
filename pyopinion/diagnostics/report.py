"""What `pyopinion check` and `pyopinion bench` print."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

import torch

from pyopinion import nn
from pyopinion.diagnostics.cases import Case, make_problem
from pyopinion.diagnostics.contenders import OURS, ours, torch_peers
from pyopinion.diagnostics.parity import TOLERANCES, worst_error
from pyopinion.diagnostics.race import Race, race
from pyopinion.nn import route
from pyopinion.nn.backends import cuda, fused
from pyopinion.nn.extension import native


@contextmanager
def instruction_set(name: str) -> Iterator[None]:
    before = native.instruction_set()
    native.use_instruction_set(name)
    try:
        yield
    finally:
        native.use_instruction_set(before)


def print_check() -> bool:
    """Whether every kernel is within its tolerance."""
    print(f"torch {torch.__version__}, {torch.get_num_threads()} CPU thread(s)")
    print(
        f"CPU kernels:  {', '.join(native.instruction_sets())} (using {native.instruction_set()})"
    )
    obstacle = _cuda_obstacle()
    print(f"CUDA kernels: {obstacle or 'ready on ' + torch.cuda.get_device_name()}")
    print("\nLargest relative error of any result or gradient, against float64 plain torch:")
    print(" " * 18 + "".join(f"{cell:>9}" for cell in [*nn.CELLS, "limit"]))
    passed = []
    for name in native.instruction_sets():
        with instruction_set(name):
            passed += [
                _print_parity(name, "cpu", dtype) for dtype in (torch.float32, torch.float64)
            ]
    if obstacle is None:
        passed += [_print_parity("cuda", "cuda", dtype) for dtype in TOLERANCES]
    return all(passed)


def _cuda_obstacle() -> str | None:
    if torch.cuda.is_available():
        return cuda.unusable(torch.device("cuda", torch.cuda.current_device()))
    return "built, but torch sees no GPU" if find_spec("pyopinion._cuda") else "not built"


def _print_parity(kernels: str, device: str, dtype: torch.dtype) -> bool:
    errors = [worst_error(cell, device, dtype) for cell in nn.CELLS]
    passed = all(error <= TOLERANCES[dtype] for error in errors)
    figures = "".join(f"{figure:9.0e}" for figure in [*errors, TOLERANCES[dtype]])
    print(
        f"{kernels:9}{str(dtype).removeprefix('torch.'):9}{figures}  {'ok' if passed else 'FAILED'}"
    )
    return passed


def print_bench(cases: Sequence[Case], device: str) -> None:
    where = f"{native.instruction_set()}, {torch.get_num_threads()} thread(s)"
    if device == "cuda":
        where = torch.cuda.get_device_name()
    print(f"Milliseconds a call, float32, on {where}")
    print(f"{'layer, batch x steps':42}{'':10}{OURS:>10}{'peer':>10}{'ratio':>8}  fastest peer")
    for case in cases:
        problem = make_problem(case, device)
        contenders = [ours(problem), *torch_peers(problem)]
        lengths = None if case.form == "dense" else problem.lengths
        call = problem.layer.describe_call(problem.input, None, lengths)
        is_ours = route.choose(call, problem.layer.declared_sizes()).backend is fused
        for training in (True, False):
            line = format_race(race(problem, contenders, training))
            print(line if is_ours else f"{line} (both sides run torch's kernels)", flush=True)


def format_race(result: Race) -> str:
    ours_ms, peer_ms = (result.seconds[name] * 1e3 for name in (OURS, result.best_peer))
    mode = "training" if result.training else "inference"
    figures = f"{ours_ms:10.3f}{peer_ms:10.3f}{result.speedup:7.1f}x"
    return f"{result.case!s:41} {mode:10}{figures}  {result.best_peer}"
