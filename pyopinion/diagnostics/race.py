"""Times contenders against each other in alternating blocks, once their answers agree."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from pyopinion.diagnostics.cases import Case, Problem
from pyopinion.diagnostics.contenders import OURS, Contender
from pyopinion.diagnostics.parity import relative_error
from pyopinion.nn.extension import native

# Loose enough for a ReLU that lands on the other side of zero.
_AGREEMENT = {torch.float64: 1e-8, torch.float32: 2e-2, torch.float16: 5e-2, torch.bfloat16: 2e-1}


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
    right, wrong = [], []
    with allowing_tf32(products=False, cudnn=False):  # it moves a ReLU's gradients by 4%
        expected = _answer(entrants[0], training)
        for contender in entrants:
            narrow = contender.precision != "float32"
            tolerance = _AGREEMENT[torch.bfloat16 if narrow else problem.input.dtype]
            errors = map(relative_error, _answer(contender, training), expected)
            if all(error <= tolerance for error in errors):
                right.append(contender)
            else:
                wrong.append(contender.name)
    if len(right) < 2:
        raise RuntimeError(f"{problem.case}: no peer gives pyopinion's answer")

    blocks: dict[str, list[float]] = {contender.name: [] for contender in right}
    for _ in range(1 + rounds):
        for contender in right:
            call = contender.train if training else contender.infer
            blocks[contender.name].append(
                seconds_a_call(call, seconds / rounds, problem.input.device)
            )
            time.sleep(contender.lingers)
    # The first round warms up: TorchScript optimises after its first calls.
    medians = {name: statistics.median(times[1:]) for name, times in blocks.items()}
    return Race(problem.case, training, medians, wrong)


@contextmanager
def allowing_tf32(products: bool, cudnn: bool) -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    before = matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = products, cudnn
    try:
        yield
    finally:
        matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = before


def _answer(contender: Contender, training: bool) -> list[torch.Tensor]:
    """The output, and in training the weights' gradients: the input's is in each one's own form."""
    return [contender.to_padded(contender.infer()), *(contender.train()[1:] if training else ())]


def seconds_a_call(call: Callable[[], object], seconds: float, device: torch.device) -> float:
    """The first call wakes threads and fills caches, so it counts only if long."""
    synchronize = torch.get_device_module(device).synchronize

    def mean_of(repeats: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        synchronize()
        return (time.perf_counter() - start) / repeats

    first = mean_of(1)
    return first if first > seconds else mean_of(max(1, round(seconds / mean_of(1))))


def peak_flops() -> float:
    """Float32 operations a second of multiply-adds on registers, on torch's number of threads."""
    rates = []
    for _ in range(10):
        start = time.perf_counter()
        operations = native.burn(1_000_000, torch.get_num_threads())
        rates.append(operations / (time.perf_counter() - start))
    return max(rates)
