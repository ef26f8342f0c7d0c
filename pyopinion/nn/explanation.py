"""Says which kernel a call would run, and why."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from pyopinion.nn import route
from pyopinion.nn.forms import Hidden, Lengths
from pyopinion.nn.modules import Recurrent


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
        return "torch's own kernel: this is torch's class or a subclass; see pyopinion.accelerate"
    call = module.describe_call(input, hx, lengths)
    if module.training and module.recurrent_dropout:
        shape = (call.scans(), call.batch(), module.hidden_size)
        call = call._replace(mask=call.input.new_ones(shape))
    call, _, backend, reason = route.choose(call, module.declared_sizes())
    return backend.describe(call) + (f": {reason}" if reason else "")
