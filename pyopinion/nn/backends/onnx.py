"""The layers as standard ONNX nodes: RNN, GRU and LSTM, and a Scan for any other cell."""

from typing import Any

import torch
from torch import Tensor

from pyopinion.nn import internals, layerwise
from pyopinion.nn.backends import reference, torch_kernel
from pyopinion.nn.call import Call, Outputs


def objection(call: Call) -> str | None:
    if not (internals.is_traced() and internals.is_exporting_onnx()):
        return "nothing is being exported"
    if not internals.is_jit_traced():
        return None
    if not torch_kernel.can_express(call):
        raise ValueError(
            "the gated cell, lengths= and resets= need torch.onnx.export(..., dynamo=True)"
        )
    return "the TorchScript exporter knows torch's kernels"


def describe(call: Call) -> str:
    return "ONNX nodes"


def run(call: Call) -> Outputs:
    return layerwise.run_each(_run_layer, call.to(call.input.dtype))


def _run_layer(layer: Call) -> Outputs:
    if layer.input.dim() != 3 or layer.mask is not None:
        raise ValueError(
            "ONNX export takes dense input, or padded input with lengths, in eval mode"
        )
    tensors = [None if tensor is None else tensor.detach() for tensor in layer.differentiable()]
    layer = layer.with_differentiable(tensors)
    has_node = layer.record().onnx and layer.resets is None
    return _node(layer) if has_node else reference.run_stack(layer, _scan_node)


def describe_node(layer: Call) -> tuple[str, dict[str, Any], list[Tensor | None]]:
    """The node's type, its attributes, and its inputs W, R and B."""
    node = layer.record().onnx
    assert node is not None
    name, order, own = node

    def stacked(place: int) -> Tensor:
        by_gate = [
            weight.chunk(len(order)) for weight in layer.weights[place :: layer.weights_per_scan()]
        ]
        return torch.stack([torch.cat([gates[gate] for gate in order]) for gates in by_gate])

    attributes: dict[str, Any] = {"hidden_size": layer.hidden()}
    attributes["direction"] = "bidirectional" if layer.directions == 2 else "forward"
    for key, value in own.items():
        attributes[key] = value * layer.directions if isinstance(value, list) else value
    biases = torch.cat([stacked(2), stacked(3)], 1) if layer.bias else None
    return name, attributes, [stacked(0), stacked(1), biases]


def _node(layer: Call) -> Outputs:
    name, attributes, weights = describe_node(layer)
    lengths = None if layer.lengths is None else layer.lengths.to(torch.int32)
    initial = [layer.h0, layer.c0][: layer.record().states]
    steps, state = layer.input.shape[0], (layer.directions, layer.batch(), layer.hidden())
    output, *final = torch.onnx.ops.symbolic_multi_out(
        name,
        [layer.input, *weights, lengths, *initial],
        attributes,
        dtypes=[layer.input.dtype] * (1 + len(initial)),
        shapes=[(steps, *state), *[state] * len(initial)],
    )
    if lengths is not None:  # ONNX Runtime ends an empty sequence in zeros, not in its first state
        final = [
            last if first is None else torch.where(lengths[:, None] > 0, last, first)
            for first, last in zip(initial, final, strict=True)
        ]
    return torch.cat(output.unbind(1), -1), final[0], final[1] if len(final) == 2 else None


def _scan_node(
    advance: reference.Advance, carried: list[Tensor], inputs: list[Tensor], reverse: bool
) -> tuple[list[Tensor], Tensor]:
    def without_aliases(before: list[Tensor], now: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        after, output = advance(before, now)
        return [tensor.clone() for tensor in after], output.clone()

    first = [tensor.clone() for tensor in carried]
    last, outputs = internals.scan(without_aliases, first, inputs, reverse=reverse)
    return list(last), outputs
