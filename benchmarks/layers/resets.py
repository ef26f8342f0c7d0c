"""`resets=` beside the Python loop over torch.nn's layer that it replaces, in training."""

from functools import partial

import torch
from torch import Tensor
from torch.utils.benchmark import Timer

from pyopinion import nn
from pyopinion.diagnostics.parity import relative_error
from pyopinion.nn.conversion import torch_twin

STEPS, ENVIRONMENTS, UNITS = 128, 8, 128


def looped(layer: torch.nn.Module, input: Tensor, resets: Tensor) -> Tensor:
    state, outputs = None, []
    for values, kept in zip(input.split(1), (~resets).float()[..., None], strict=True):
        if state is not None:
            state = tuple(part * kept for part in state) if type(state) is tuple else state * kept
        output, state = layer(values, state)
        outputs.append(output)
    return torch.cat(outputs)


def at_once(layer: torch.nn.Module, input: Tensor, resets: Tensor) -> Tensor:
    return layer(input, resets=resets)[0]


def main() -> None:
    torch.manual_seed(0)
    input = torch.randn(STEPS, ENVIRONMENTS, UNITS, requires_grad=True)
    resets = torch.rand(STEPS, ENVIRONMENTS) < 0.02

    def train(way: partial[Tensor]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(way(input, resets).sum(), [input, *way.args[0].parameters()])

    for cell in ("lstm", "gru", "tanh"):
        layer = nn.CELLS[cell](UNITS, UNITS)
        ways = partial(at_once, layer), partial(looped, torch_twin(layer))
        assert max(map(relative_error, *map(train, ways))) < 1e-4
        timers = [
            Timer(
                "run()", globals={"run": partial(train, way)}, num_threads=torch.get_num_threads()
            )
            for way in ways
        ]
        ours, loop = (timer.blocked_autorange(min_run_time=1).median for timer in timers)
        print(f"{cell}: {ours * 1e3:.2f} ms, the loop {loop * 1e3:.1f} ms, {loop / ours:.1f}x")


if __name__ == "__main__":
    main()
