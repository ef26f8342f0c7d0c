"""What each product computes, in float64 but for the roundings that define it."""

import torch

from pyopinion.nn.cells import CELL_BY_NAME


def product_of(name, rows, weights, wider=None):
    """`rows` times the transpose of `weights`, both float32. In int8, a first layer's rows that
    lose an eighth of their values, at a cost, take the `wider` product."""
    if name == "plain":
        return rows.double() @ weights.double().T
    if name.endswith("bf16"):
        return rows.bfloat16().double() @ weights.bfloat16().double().T
    weight_step = weights.abs().amax(1, keepdim=True) / 127
    weight_levels = (weights / weight_step).round().nan_to_num()
    steps = torch.tensor((127 if name.endswith("7bit") else 255) - 1 / 128)
    span = rows.amax(-1, keepdim=True).clamp(min=0) - rows.amin(-1, keepdim=True).clamp(max=0)
    span = span + 2.0**-100
    levels = (rows.double() * (steps / span)).round()
    result = (levels * (span / steps)) @ (weight_levels.double() * weight_step).T
    lossy = 8 * ((levels == 0) & (rows != 0)).sum(-1, keepdim=True) >= rows.shape[-1]
    lossy &= span / steps * weights.abs().max() > 1 / 64
    return result.where(~lossy, product_of(wider, rows, weights)) if wider else result


def expected_scan(name, wider, cell, weights, input, state, output):
    """One direction of a layer. Each step starts from the kernel's own last `output`, since a
    last-bit difference there could round to another level. Returns outputs and the last state."""
    w_ih, w_hh, b_ih, b_hh = (weight.detach() for weight in weights)
    visible, state, outputs = state[0], tuple(part.double() for part in state), []
    for values, given in zip(input, output, strict=True):
        x, r = product_of(name, values, w_ih, wider) + b_ih, product_of(name, visible, w_hh) + b_hh
        state = CELL_BY_NAME[cell].step(x, r, state)
        outputs.append(state[0])
        visible = given
    return torch.stack(outputs), state
