"""What `pyopinion check` and `pyopinion bench` print."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import product

import torch
from torch.nn.utils.rnn import pack_padded_sequence

from pyopinion import nn
from pyopinion.diagnostics.cases import Case, Problem, make_problem
from pyopinion.diagnostics.contenders import OURS, ours, torch_peers
from pyopinion.diagnostics.parity import TOLERANCES, worst_error
from pyopinion.diagnostics.race import Race, race
from pyopinion.nn import route
from pyopinion.nn.backends import cuda, fused
from pyopinion.nn.call import Call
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


def print_bench(cases: Sequence[Case], device: str) -> bool:
    """Whether every row could be timed."""
    where = f"{native.instruction_set()}, {torch.get_num_threads()} thread(s)"
    if device == "cuda":
        where = torch.cuda.get_device_name()
    print(f"Milliseconds a call, float32, on {where}")
    print(f"{'layer, batch x steps':42}{'':10}{OURS:>10}{'peer':>10}{'ratio':>8}  fastest peer")
    passed = True
    for case, training in product(cases, (True, False)):
        try:
            line = _bench_row(case, device, training)
        except RuntimeError as error:  # a wrong answer, or too little memory
            cause = str(error).partition("\n")[0].removeprefix(f"{case}: ")
            line, passed = f"{case!s:41} {_mode(training):10}FAILED: {cause}", False
        print(line, flush=True)
    return passed


def _bench_row(case: Case, device: str, training: bool) -> str:
    problem = make_problem(case, device)
    line = format_race(race(problem, [ours(problem), *torch_peers(problem)], training))
    return line if runs_on_our_kernels(problem) else f"{line} (both sides run torch's kernels)"


def runs_on_our_kernels(problem: Problem) -> bool:
    return route.choose(call_of(problem), problem.layer.declared_sizes()).backend is fused


def call_of(problem: Problem) -> Call:
    input, lengths, form = problem.input, problem.lengths, problem.case.form
    if form == "packed":
        packed = pack_padded_sequence(input, lengths, enforce_sorted=False)
        return problem.layer.describe_call(packed, None, None)
    return problem.layer.describe_call(input, None, lengths if form == "lengths" else None)


def _mode(training: bool) -> str:
    return "training" if training else "inference"


def format_race(result: Race) -> str:
    ours_ms, peer_ms = (result.seconds[name] * 1e3 for name in (OURS, result.best_peer))
    figures = f"{ours_ms:10.3f}{peer_ms:10.3f}{result.speedup:7.1f}x"
    return f"{result.case!s:41} {_mode(result.training):10}{figures}  {result.best_peer}"
