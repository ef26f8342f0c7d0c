"""Says which kernel a call would run, and why."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from pyopinion.nn import projection, route
from pyopinion.nn.backends import BACKENDS
from pyopinion.nn.modules import Hidden, Lengths, Recurrent

_NAMES = {
    "torch": "torch's own kernel",
    "reference": "the plain-torch reference",
    "op": "the fused op",
    "onnx": "ONNX nodes",
}


def explain(
    module: torch.nn.Module,
    input: Tensor | PackedSequence,
    hx: Hidden | None = None,
    *,
    lengths: Lengths | None = None,
) -> str:
    """Takes a recurrent layer and its arguments. Runs no kernel and draws no random number."""
    if not isinstance(module, torch.nn.RNNBase):
        raise TypeError(f"module must be a recurrent layer, but is {type(module).__name__}")
    if not isinstance(module, Recurrent):
        return f"{_NAMES['torch']}: this is torch's class or a subclass; see pyopinion.accelerate"
    call, projections = module.describe_call(input, hx, lengths)
    if module.training and module.recurrent_dropout:
        shape = (len(module.all_weights), call.batch(), module.hidden_size)
        call = call._replace(mask=call.input.new_ones(shape))
    call, w_hr, chosen, _ = route.prepare(module, call, projections)
    if chosen.name != "fused":
        return f"{_NAMES[chosen.name]}: {chosen.reason}"
    if not w_hr:
        return BACKENDS[call.input.device.type].describe(call)
    folded = projection.fold(call.layer(0, call.input), w_hr[: call.directions])
    return BACKENDS[call.input.device.type].describe(folded) + "; proj_size is folded into the scan"
