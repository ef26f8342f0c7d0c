"""Our layer and its peers in torch, each set up to run one problem in its own best form."""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from pyopinion.diagnostics.cases import Problem
from pyopinion.nn.cells import CELL_BY_NAME
from pyopinion.nn.conversion import torch_twin
from pyopinion.nn.frozen import Precision, freeze

OURS = "pyopinion"

# (input terms [steps, batch, 3 * hidden], h0, w_hh, b_hh, real [steps, batch, 1] or None, reverse)
GatedLoop = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor | None, bool], Tensor]


@dataclass(frozen=True)
class Contender:
    """Packing and other changes of form happen beforehand, outside the timed call."""

    name: str
    forward: Callable[[], Tensor]
    to_padded: Callable[[Tensor], Tensor]  # the output, as Problem.d_output is laid out
    leaves: Sequence[Tensor] = ()  # the input and the weights; none if it cannot train
    d_output: Tensor | None = None
    lingers: float = 0  # seconds for which its idle threads spin, slowing whoever is next
    precision: Precision = "float32"  # of its products, where that is not the problem's dtype

    def infer(self) -> Tensor:
        with torch.no_grad():
            return self.forward()

    def train(self) -> Sequence[Tensor]:
        return torch.autograd.grad(self.forward(), self.leaves, self.d_output)


def ours(problem: Problem, lengths_on_device: bool = False) -> Contender:
    layer, form = problem.layer, problem.case.form
    if form == "packed":
        return _on_packed(OURS, layer, problem)
    lengths = problem.lengths.to(problem.input.device) if lengths_on_device else problem.lengths
    given = lengths if form == "lengths" else None
    hx = _hx(problem)
    return on_padded(OURS, lambda input: layer(input, hx, lengths=given)[0], layer, problem)


def frozen(problem: Problem, precision: Precision) -> Contender:
    contender = ours(replace(problem, layer=freeze(problem.layer, precision)))
    return replace(contender, name=f"{OURS} {precision}", leaves=(), precision=precision)


def narrow_torch_peers(problem: Problem) -> list[Contender]:
    """Torch with every tensor in bfloat16 beforehand, and after quantize_dynamic."""
    halved = replace(
        problem,
        layer=copy.deepcopy(problem.layer).bfloat16(),
        input=problem.input.bfloat16(),
        state=tuple(part.bfloat16() for part in problem.state),
    )
    peers: dict[Precision, list[Contender]] = {"bfloat16": torch_peers(halved)}
    if CELL_BY_NAME[problem.case.cell].twin:
        with warnings.catch_warnings(action="ignore"):  # it is deprecated
            holder = torch.nn.Sequential(torch_twin(problem.layer))
            (quantised,) = torch.ao.quantization.quantize_dynamic(holder)  # type: ignore[no-untyped-call, unused-ignore]
        if not isinstance(quantised, torch.nn.RNNBase):  # it leaves Elman layers as they are
            peers["int8"] = _in_each_form(quantised, problem)
    return [
        replace(peer, name=f"{peer.name} {precision}", leaves=(), precision=precision)
        for precision, own in peers.items()
        for peer in own
    ]


def torch_peers(problem: Problem) -> list[Contender]:
    """torch.nn, packed and (where that is right) padded; for the gated cell, loops."""
    if CELL_BY_NAME[problem.case.cell].twin is None:
        return [looped(name, loop, problem) for name, loop in _gated_loops().items()]
    return _in_each_form(torch_twin(problem.layer), problem)


def _in_each_form(twin: torch.nn.Module, problem: Problem) -> list[Contender]:
    case, hx = problem.case, _hx(problem)
    peers = [] if case.form == "dense" else [_on_packed("torch.nn packed", twin, problem)]
    if case.form == "dense" or not case.bidirectional:
        name = "torch.nn" if case.form == "dense" else "torch.nn padded"
        peers.append(on_padded(name, lambda input: twin(input, hx)[0], twin, problem))
    return peers


def _hx(problem: Problem) -> Tensor | tuple[Tensor, ...] | None:
    return problem.state[0] if len(problem.state) == 1 else problem.state or None


def real_steps(problem: Problem) -> Tensor:
    """[longest, batch, 1], true where there is no padding."""
    real = torch.arange(problem.input.shape[0])[:, None] < problem.lengths
    return real[..., None].to(problem.input.device)


def on_padded(
    name: str, run: Callable[[Tensor], Tensor], weights: torch.nn.Module, problem: Problem
) -> Contender:
    input, real = problem.input.detach().requires_grad_(), real_steps(problem)
    leaves = [input, *weights.parameters()]
    return Contender(
        name, lambda: run(input), lambda output: output * real, leaves, problem.d_output
    )


def _on_packed(name: str, layer: torch.nn.Module, problem: Problem) -> Contender:
    input, d_output = (
        pack_padded_sequence(padded, problem.lengths, enforce_sorted=False)
        for padded in (problem.input, problem.d_output)
    )
    return Contender(
        name,
        lambda: layer(input)[0].data,
        lambda output: pad_packed_sequence(PackedSequence(output, *input[1:]))[0],
        [input.data.requires_grad_(), *layer.parameters()],
        d_output.data,
    )


def gated_loop(
    terms: Tensor, h: Tensor, w_hh: Tensor, b_hh: Tensor, real: Tensor | None, reverse: bool
) -> Tensor:
    """What a careful user would write. Only the reverse direction needs to mind the padding."""
    steps = (terms + b_hh).unbind(0)
    outputs: list[Tensor] = []
    for step in range(len(steps)):
        t = len(steps) - 1 - step if reverse else step
        i, f, g = torch.addmm(steps[t], h, w_hh.t()).chunk(3, 1)
        h = torch.tanh(torch.sigmoid(i) * torch.tanh(g) + torch.sigmoid(f) * h)
        if reverse and real is not None:
            h = h * real[t]
        outputs.append(h)
    if reverse:
        outputs.reverse()
    return torch.stack(outputs)


@cache
def _gated_loops() -> dict[str, GatedLoop]:
    loops: dict[str, GatedLoop] = {"eager loop": gated_loop}
    if script := getattr(torch.jit, "script", None):  # torch 2.16 has none
        with warnings.catch_warnings(action="ignore"):  # it is deprecated, yet often the fastest
            loops["TorchScript loop"] = script(gated_loop)
    return loops


def looped(name: str, loop: GatedLoop, problem: Problem) -> Contender:
    """A stack of gated layers from a loop over steps, with the input product hoisted out of it."""
    scans, directions = problem.layer.all_weights, 1 + problem.case.bidirectional
    real = None if problem.case.form == "dense" else real_steps(problem)

    zeros = problem.input.new_zeros((len(scans), problem.case.batch, problem.case.hidden))
    h0 = (problem.state[0] if problem.state else zeros).unbind(0)

    def run(values: Tensor) -> Tensor:
        for first in range(0, len(scans), directions):
            outputs = []
            for scan in range(first, first + directions):
                w_ih, w_hh, b_ih, b_hh = scans[scan]
                terms = torch.nn.functional.linear(values, w_ih, b_ih)
                outputs.append(loop(terms, h0[scan], w_hh, b_hh, real, scan > first))
            values = torch.cat(outputs, -1) if directions == 2 else outputs[0]
        return values

    return on_padded(name, run, problem.layer, problem)
