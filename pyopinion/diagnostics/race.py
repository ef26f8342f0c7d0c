"""Times contenders against each other in alternating blocks, once their answers agree."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from pyopinion.diagnostics.cases import Case, Problem
from pyopinion.diagnostics.contenders import OURS, Contender
from pyopinion.diagnostics.parity import relative_error
from pyopinion.nn.extension import native

# Loose enough for tf32 on one side and for a ReLU that lands on the other side of zero.
_AGREEMENT = {torch.float64: 1e-8, torch.float32: 2e-2, torch.float16: 5e-2, torch.bfloat16: 2e-1}
_WARM_UP_CALLS = 3  # TorchScript optimises on its third


@dataclass(frozen=True)
class Race:
    case: Case
    training: bool
    seconds: dict[str, float]  # a call, by contender
    wrong: list[str]  # peers whose answer differed, and which were not timed

    @property
    def best_peer(self) -> str:
        return min((name for name in self.seconds if name != OURS), key=self.seconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.seconds[self.best_peer] / self.seconds[OURS]


def race(
    problem: Problem,
    contenders: Sequence[Contender],
    training: bool,
    seconds: float = 0.3,
    rounds: int = 5,
) -> Race:
    """The first contender is ours. Each is timed for about `seconds`; the median block counts."""
    entrants = [contender for contender in contenders if contender.leaves or not training]
    expected = _answer(entrants[0], training)
    tolerance = _AGREEMENT[problem.input.dtype]
    calls: dict[str, Callable[[], object]] = {}
    for contender in entrants:
        errors = map(relative_error, _answer(contender, training), expected)
        if all(error <= tolerance for error in errors):
            calls[contender.name] = contender.train if training else contender.infer
    if len(calls) < 2:
        raise RuntimeError(f"{problem.case}: no peer gives pyopinion's answer")

    device = problem.input.device
    repeats = {}
    for name, call in calls.items():
        once = min(_time(call, 1, device) for _ in range(_WARM_UP_CALLS))
        repeats[name] = max(1, round(seconds / rounds / once))
    blocks = [
        {name: _time(calls[name], repeats[name], device) for name in calls} for _ in range(rounds)
    ]
    medians = {name: statistics.median(block[name] for block in blocks) for name in calls}
    wrong = [contender.name for contender in entrants if contender.name not in calls]
    return Race(problem.case, training, medians, wrong)


def _answer(contender: Contender, training: bool) -> list[torch.Tensor]:
    """The output, and in training the weights' gradients: the input's is in each one's own form."""
    return [contender.to_padded(contender.infer()), *(contender.train()[1:] if training else ())]


def _time(call: Callable[[], object], repeats: int, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize()
    return (time.perf_counter() - start) / repeats


def peak_flops() -> float:
    """Float32 operations a second of multiply-adds on registers, on torch's number of threads."""
    rates = []
    for _ in range(10):
        start = time.perf_counter()
        operations = native.burn(1_000_000, torch.get_num_threads())
        rates.append(operations / (time.perf_counter() - start))
    return max(rates)
