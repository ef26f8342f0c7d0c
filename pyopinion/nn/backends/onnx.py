"""The layers as standard ONNX nodes: RNN, GRU and LSTM, and a Scan for the gated cell."""

from typing import Any

import torch
from torch import Tensor

from pyopinion.nn.backends import reference
from pyopinion.nn.call import Call, Outputs

# ONNX's node, and which of torch's gates it wants in each place.
_NODES = {
    "relu": ("RNN", (0,)),
    "tanh": ("RNN", (0,)),
    "lstm": ("LSTM", (0, 3, 1, 2)),
    "gru": ("GRU", (1, 0, 2)),
}


def run(layer: Call) -> Outputs:
    """One layer."""
    if layer.input.dim() != 3 or layer.mask is not None:
        raise ValueError(
            "ONNX export takes dense input, or padded input with lengths, in eval mode"
        )
    tensors = [None if tensor is None else tensor.detach() for tensor in layer.differentiable()]
    layer = layer.with_differentiable(tensors)
    return _node(layer) if layer.cell in _NODES else reference.run(layer, _scan_node)


def describe_node(layer: Call) -> tuple[str, dict[str, Any], list[Tensor | None]]:
    """The node's type, its attributes, and its inputs W, R and B."""
    name, order = _NODES[layer.cell]

    def stacked(place: int) -> Tensor:
        by_gate = [
            weight.chunk(len(order)) for weight in layer.weights[place :: layer.weights_per_scan()]
        ]
        return torch.stack([torch.cat([gates[gate] for gate in order]) for gates in by_gate])

    attributes: dict[str, Any] = {"hidden_size": layer.hidden()}
    attributes["direction"] = "bidirectional" if layer.directions == 2 else "forward"
    if name == "RNN":
        attributes["activations"] = [layer.cell.capitalize()] * layer.directions
    if name == "GRU":
        attributes["linear_before_reset"] = 1
    biases = torch.cat([stacked(2), stacked(3)], 1) if layer.bias else None
    return name, attributes, [stacked(0), stacked(1), biases]


def _node(layer: Call) -> Outputs:
    name, attributes, weights = describe_node(layer)
    lengths = None if layer.lengths is None else layer.lengths.to(torch.int32)
    initial = [layer.h0, layer.c0] if name == "LSTM" else [layer.h0]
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
    return torch.cat(output.unbind(1), -1), final[0], final[1] if name == "LSTM" else None


def _scan_node(
    advance: reference.Advance, carried: list[Tensor], inputs: list[Tensor], reverse: bool
) -> tuple[list[Tensor], Tensor]:
    from torch._higher_order_ops.scan import scan

    def without_aliases(before: list[Tensor], now: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        after, output = advance(before, now)
        return [tensor.clone() for tensor in after], output.clone()

    first = [tensor.clone() for tensor in carried]
    last, outputs = scan(without_aliases, first, inputs, reverse=reverse)
    return list(last), outputs
