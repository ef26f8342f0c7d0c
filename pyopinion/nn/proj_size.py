"""An LSTM with proj_size, as a plain LSTM.

With m the LSTM's own output and h = P m, the recurrent term W h is (W P) m. So the scan runs on m
with the weights W P, and P is applied to all steps at once afterwards.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pyopinion.nn import layout
from pyopinion.nn.call import Call, Outputs

# Past this much more arithmetic than torch's, folding no longer pays.
_FOLDING_LIMIT = 1.5
_FOLDING_HIDDEN = 128  # below this, torch's time goes to overhead, not arithmetic


def folding_cost(call: Call) -> str | None:
    size, hidden = call.w_hr[0].shape
    features = call.input.shape[-1]
    # Multiply-adds per unit of a gate; W P is made once a call.
    ours = call.rows() * (features + hidden + size / 4) + size * hidden
    theirs = call.rows() * (features + size + size / 4)
    if hidden > _FOLDING_HIDDEN and ours > _FOLDING_LIMIT * theirs:
        return "folding proj_size into so wide a scan would cost more than it saves"
    return None


def fold(layer: Call) -> Call:
    """The plain LSTM that computes m, for one layer with a P for each direction."""
    weights, count = list(layer.weights), layer.weights_per_scan()
    for direction, w_hr in enumerate(layer.w_hr):
        weights[direction * count + 1] = weights[direction * count + 1] @ w_hr
    plain = layer._replace(weights=weights, h0=None, w_hr=())
    if layer.h0 is None:
        return plain
    zeros = layer.h0.new_zeros((*layer.h0.shape[:2], layer.w_hr[0].shape[1]))
    return _with_initial_term(plain._replace(h0=zeros), layer, layer.h0)


def run(layer: Call, run_plain: Callable[[Call], Outputs]) -> Outputs:
    states, m_n, c_n = run_plain(fold(layer))
    parts = zip(states.chunk(layer.directions, -1), layer.w_hr, strict=True)
    output = torch.cat([part @ w_hr.T for part, w_hr in parts], -1)
    h_n = m_n @ torch.stack(list(layer.w_hr)).transpose(1, 2)
    if layer.h0 is not None and layer.lengths is not None:
        h_n = torch.where(layout.lengths_of(layer)[:, None] > 0, h_n, layer.h0)
    return output, h_n, c_n


def _with_initial_term(plain: Call, layer: Call, h0: Tensor) -> Call:
    """h0 is P times no m, so W h0 enters with the input of each first step."""
    lengths, count = layout.lengths_of(layer), layer.weights_per_scan()
    w_hh = layer.weights[1::count]
    starts = []
    for direction in range(layer.directions):
        rows = layout.rows_at(layer, lengths - 1 if direction else torch.zeros_like(lengths))
        start = layout.unpad(h0[direction][None], rows[None], layer.rows())
        start = start.unflatten(0, layer.input.shape[:-1])
        starts.append(
            start if layer.resets is None else start.masked_fill(layer.resets[..., None], 0)
        )
    if layer.projected:
        terms = [start @ weight.T for start, weight in zip(starts, w_hh, strict=True)]
        return plain._replace(input=layer.input + torch.cat(terms, -1))

    weights = list(plain.weights)
    for direction, own in enumerate(torch.block_diag(*w_hh).chunk(layer.directions)):
        weights[direction * count] = torch.cat([weights[direction * count], own], 1)
    return plain._replace(input=torch.cat([layer.input, *starts], -1), weights=weights)
