"""Runs a stack a layer at a time where dropout or proj_size stands between its layers."""

from collections.abc import Callable

import torch

from pyopinion.nn import proj_size
from pyopinion.nn.call import Call, Outputs

Runner = Callable[[Call], Outputs]


def run(runner: Runner, call: Call) -> Outputs:
    return run_each(runner, call) if call.w_hr or call.dropout else runner(call)


def run_each(runner: Runner, call: Call) -> Outputs:
    values, h_n, c_n = call.input, [], []
    for index in range(call.layers()):
        if index and call.dropout:
            values = torch.nn.functional.dropout(values, call.dropout)
        layer = call.layer(index, values)
        values, h, c = proj_size.run(layer, runner) if call.w_hr else runner(layer)
        h_n.append(h)
        c_n += [] if c is None else [c]
    return values, torch.cat(h_n), torch.cat(c_n) if c_n else None
