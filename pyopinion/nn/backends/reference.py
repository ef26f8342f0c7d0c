"""The layers in plain torch: the tests' oracle, and the route for what kernels cannot do."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear

from pyopinion.nn import layerwise, layout
from pyopinion.nn.call import Call, Outputs, cast_outputs
from pyopinion.nn.cells import State

# One step: (what is carried, this step's inputs) -> (what is carried on, this step's output).
Advance = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], Tensor]]
Loop = Callable[[Advance, list[Tensor], list[Tensor], bool], tuple[list[Tensor], Tensor]]


def _python_loop(
    advance: Advance, carried: list[Tensor], inputs: list[Tensor], reverse: bool
) -> tuple[list[Tensor], Tensor]:
    steps = list(zip(*(tensor.unbind(0) for tensor in inputs), strict=True))
    outputs = []
    for step in reversed(steps) if reverse else steps:
        carried, output = advance(carried, list(step))
        outputs.append(output)
    if not outputs:
        return carried, inputs[0][..., : carried[0].shape[-1]]
    return carried, torch.stack(outputs[::-1] if reverse else outputs)


def describe(call: Call) -> str:
    return "the plain-torch reference"


def run(call: Call) -> Outputs:
    """Sixteen-bit tensors are computed in float32, and the results rounded once."""
    dtype = call.input.dtype
    exact = call.to(torch.promote_types(dtype, torch.float32))
    return cast_outputs(layerwise.run(run_stack, exact), dtype)


def run_stack(call: Call, loop: Loop = _python_loop) -> Outputs:
    rows = layout.padded_rows(call) if call.input.dim() == 2 else None
    values = call.input if rows is None else layout.pad(call.input, rows)
    real = None
    if call.lengths is not None or call.batch_sizes is not None:
        steps = torch.arange(values.shape[0], device=values.device)
        real = (steps[:, None] < layout.lengths_of(call))[..., None]
        values = torch.where(real, values, 0)

    kept = None if call.resets is None else ~call.resets[..., None]
    if kept is not None and rows is not None:
        kept = layout.pad(kept, rows)

    finals: list[State] = []
    for index in range(call.layers()):
        layer = call.layer(index, values)
        scans = [_scan(layer, direction, real, kept, loop) for direction in range(call.directions)]
        values = torch.cat([output for output, _ in scans], -1)
        finals += [state for _, state in scans]
    states = [torch.stack(part) for part in zip(*finals, strict=True)]
    output = values if rows is None else layout.unpad(values, rows, call.rows())
    return output, states[0], states[1] if len(states) == 2 else None


def _scan(
    layer: Call, direction: int, real: Tensor | None, kept: Tensor | None, loop: Loop
) -> tuple[Tensor, State]:
    """One direction of one layer of padded input. `real` and `kept` are [steps, batch, 1]."""
    cell, count = layer.record(), layer.weights_per_scan()
    w_ih, w_hh, *biases = layer.weights[direction * count : (direction + 1) * count]
    b_ih, b_hh = biases or (None, None)
    if layer.projected:
        terms = layer.input.chunk(layer.directions, -1)[direction]
        terms = terms if b_ih is None else terms + b_ih
    else:
        terms = linear(layer.input, w_ih, b_ih)

    def advance(before: list[Tensor], now: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """What is carried is the masked h, then the cell's own state."""
        start = before if kept is None else [torch.where(now[-1], part, 0) for part in before]
        state = cell.step(now[0], linear(start[0], w_hh, b_hh), tuple(start[1:]))
        output = state[0] if layer.mask is None else state[0] * layer.mask[direction]
        if real is None:
            return [output, *state], output
        pairs = zip([output, *state], before, strict=True)
        return [torch.where(now[1], new, old) for new, old in pairs], torch.where(now[1], output, 0)

    zeros = terms.new_zeros((layer.batch(), layer.hidden()))
    initial = (layer.h0, layer.h0, layer.c0)[: 1 + cell.states]
    first = [zeros if given is None else given[direction] for given in initial]
    inputs = [tensor for tensor in (terms, real, kept) if tensor is not None]
    last, outputs = loop(advance, first, inputs, bool(direction))
    return outputs, (last[0], *last[2:])


def differentiate(call: Call, d_results: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The gradients of Call.differentiable, which can themselves be differentiated or mapped."""
    arguments = call.differentiable()
    given = [index for index, argument in enumerate(arguments) if argument is not None]

    def spread(values: Sequence[Tensor]) -> list[Tensor | None]:
        by_index = dict(zip(given, values, strict=True))
        return [by_index.get(index) for index in range(len(arguments))]

    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(call.input.device.type, enabled=False):
        # Aliases, so that a tensor given twice, or made from another, gets only its own share.
        aliases = [
            tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()
            for tensor in arguments
            if tensor is not None
        ]
        results = run(call.with_differentiable(spread(aliases)))
        pairs = [
            (result, d_result)
            for result, d_result in zip(results, d_results, strict=False)
            if result is not None and d_result is not None and result.requires_grad
        ]
    if not pairs:
        return [None] * len(arguments)
    outputs, d_outputs = zip(*pairs, strict=True)
    return spread(
        torch.autograd.grad(
            outputs, aliases, d_outputs, create_graph=create_graph, allow_unused=True
        )
    )
