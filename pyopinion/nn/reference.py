"""The layers in plain torch: the tests' oracle, and the route for what kernels cannot do."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear

from pyopinion.nn import layout
from pyopinion.nn.call import Call, Outputs
from pyopinion.nn.cells import CELL_BY_NAME, State


def run(call: Call) -> Outputs:
    """Sixteen-bit tensors are computed in float32, and the results rounded once."""
    dtype = call.input.dtype
    if dtype.itemsize == 2:
        return cast_outputs(run(call.to(torch.float32)), dtype)

    rows = layout.padded_rows(call) if call.input.dim() == 2 else None
    values = call.input if rows is None else layout.pad(call.input, rows)
    real = None
    if call.lengths is not None or call.batch_sizes is not None:
        steps = torch.arange(values.shape[0], device=values.device)
        real = (steps[:, None] < layout.lengths_of(call))[..., None]
        values = torch.where(real, values, 0)

    finals: list[State] = []
    for index in range(call.layers):
        layer = call.layer(index, values)
        scans = [_scan(layer, direction, real) for direction in range(call.directions)]
        values = torch.cat([output for output, _ in scans], -1)
        finals += [state for _, state in scans]
    states = [torch.stack(part) for part in zip(*finals, strict=True)]
    output = values if rows is None else layout.unpad(values, rows, call.rows)
    return output, states[0], states[1] if len(states) == 2 else None


def _scan(layer: Call, direction: int, real: Tensor | None) -> tuple[Tensor, State]:
    """One direction of one layer of padded input. `real` is [steps, batch, 1]."""
    cell, count = CELL_BY_NAME[layer.cell], layer.weights_per_scan
    w_ih, w_hh, *biases = layer.weights[direction * count : (direction + 1) * count]
    b_ih, b_hh = biases or (None, None)
    if layer.projected:
        terms = layer.input.chunk(layer.directions, -1)[direction]
        terms = terms if b_ih is None else terms + b_ih
    else:
        terms = linear(layer.input, w_ih, b_ih)

    zeros = terms.new_zeros((layer.batch, layer.hidden))
    initial = (layer.h0, layer.c0)[: cell.states]
    state = tuple(zeros if given is None else given[direction] for given in initial)
    visible = state[0]
    outputs = []
    steps = list(enumerate(terms.unbind(0)))
    for step, term in reversed(steps) if direction else steps:
        after = cell.step(term, linear(visible, w_hh, b_hh), state)
        output = after[0] if layer.mask is None else after[0] * layer.mask[direction]
        if real is None:
            state, visible = after, output
        else:
            state = tuple(torch.where(real[step], *pair) for pair in zip(after, state, strict=True))
            visible = torch.where(real[step], output, visible)
            output = torch.where(real[step], output, 0)
        outputs.append(output)
    if not outputs:
        return terms[..., : layer.hidden], state
    return torch.stack(outputs[::-1] if direction else outputs), (visible, *state[1:])


def cast_outputs(outputs: Outputs, dtype: torch.dtype) -> Outputs:
    output, h_n, c_n = outputs
    return output.to(dtype), h_n.to(dtype), None if c_n is None else c_n.to(dtype)


def differentiate(
    function: Callable[[list[Tensor | None]], Sequence[Tensor | None]],
    arguments: Sequence[Tensor | None],
    d_results: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The gradients of a plain-torch function, which can themselves be differentiated or mapped."""
    given = [index for index, argument in enumerate(arguments) if argument is not None]

    def spread(values: Sequence[Tensor]) -> list[Tensor | None]:
        by_index = dict(zip(given, values, strict=True))
        return [by_index.get(index) for index in range(len(arguments))]

    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases, so that a tensor given twice, or made from another, gets only its own share.
        aliases = [
            tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()
            for tensor in arguments
            if tensor is not None
        ]
        pairs = [
            (result, d_result)
            for result, d_result in zip(function(spread(aliases)), d_results, strict=False)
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
