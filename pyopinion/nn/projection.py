"""An LSTM with proj_size, as a plain LSTM.

With m the unprojected state and h = P m, the recurrent term W h is (W P) m. So the scan runs on m
with the weights W P, and P is applied to all steps at once afterwards.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pyopinion.nn import layout
from pyopinion.nn.call import Call, Outputs


def fold(layer: Call, w_hr: Sequence[Tensor]) -> Call:
    """The plain LSTM that computes m, for one layer with a P for each direction."""
    weights, count = list(layer.weights), layer.weights_per_scan()
    for direction, projection in enumerate(w_hr):
        weights[direction * count + 1] = weights[direction * count + 1] @ projection
    plain = layer._replace(weights=weights, h0=None)
    if layer.h0 is None:
        return plain
    zeros = layer.h0.new_zeros((*layer.h0.shape[:2], w_hr[0].shape[1]))
    return _with_initial_term(plain._replace(h0=zeros), layer, layer.h0)


def run(layer: Call, w_hr: Sequence[Tensor], run_plain: Callable[[Call], Outputs]) -> Outputs:
    states, m_n, c_n = run_plain(fold(layer, w_hr))
    parts = zip(states.chunk(layer.directions, -1), w_hr, strict=True)
    output = torch.cat([part @ projection.T for part, projection in parts], -1)
    h_n = m_n @ torch.stack(list(w_hr)).transpose(1, 2)
    if layer.h0 is not None and layer.lengths is not None:
        h_n = torch.where(layout.lengths_of(layer)[:, None] > 0, h_n, layer.h0)
    return output, h_n, c_n


def _with_initial_term(plain: Call, layer: Call, h0: Tensor) -> Call:
    """h0 is the projection of no m, so W h0 enters with the input of each first step."""
    lengths, count = layout.lengths_of(layer), layer.weights_per_scan()
    w_hh = layer.weights[1::count]
    starts = []
    for direction in range(layer.directions):
        rows = layout.rows_at(layer, lengths - 1 if direction else torch.zeros_like(lengths))
        start = layout.unpad(h0[direction][None], rows[None], layer.rows())
        starts.append(start.unflatten(0, layer.input.shape[:-1]))
    if layer.projected:
        terms = [start @ weight.T for start, weight in zip(starts, w_hh, strict=True)]
        return plain._replace(input=layer.input + torch.cat(terms, -1))

    weights = list(plain.weights)
    for direction, own in enumerate(torch.block_diag(*w_hh).chunk(layer.directions)):
        weights[direction * count] = torch.cat([weights[direction * count], own], 1)
    return plain._replace(input=torch.cat([layer.input, *starts], -1), weights=weights)
