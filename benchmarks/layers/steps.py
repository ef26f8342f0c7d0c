"""Races the cells against torch's, in a Python loop of steps: training, no_grad and frozen.

python benchmarks/layers/steps.py
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from pyopinion import freeze, nn
from pyopinion.diagnostics.parity import relative_error

STEPS = 30
SIZES = ((32, 1), (128, 1), (512, 1), (64, 8), (128, 32), (256, 128), (512, 16), (1024, 8))


def unroll(cell: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
    state, outputs = None, []
    for input in inputs:
        state = cell(input, state)
        outputs.append(state[0] if type(state) is tuple else state)
    return outputs


def train(cell: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
    cell.zero_grad()
    torch.stack(unroll(cell, inputs)).sum().backward()


def microseconds(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    """Of a step, for calls that take turns."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) / STEPS * 1e6 for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    for name in ("RNNCell", "GRUCell", "LSTMCell"):
        for hidden, batch in SIZES:
            ours, theirs = (getattr(library, name)(hidden, hidden) for library in (nn, torch.nn))
            ours.load_state_dict(theirs.state_dict())
            cells, inputs = (theirs, ours, freeze(ours)), torch.randn(STEPS, batch, hidden).unbind()
            expected, *answers = (unroll(cell, inputs)[-1] for cell in cells)
            assert all(relative_error(answer, expected) < 1e-4 for answer in answers)
            slow, fast = microseconds(
                [partial(train, cell, inputs) for cell in cells[:2]], args.rounds
            )
            with torch.no_grad():
                plain, live, frozen = microseconds(
                    [partial(unroll, cell, inputs) for cell in cells], args.rounds
                )
            print(
                f"{name:9}{hidden:5} units, batch {batch:3}:",
                f"training {fast:6.0f} us {slow / fast:4.1f}x,",
                f"no_grad {live:5.0f} us {plain / live:4.1f}x,",
                f"frozen {frozen:5.0f} us {plain / frozen:4.1f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
