"""Peers that compile at their first call, which takes too long to race them on every shape."""

import traceback
from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor

from pyopinion.diagnostics.cases import Problem
from pyopinion.diagnostics.contenders import Contender, gated_loop, looped, on_padded


def compiled_peers(problem: Problem) -> list[Contender]:
    if problem.case.cell == "gated":
        modes = ("reduce-overhead", "default")  # CUDA graphs, if they work here
        return _first_that_runs(_compiled_loop(problem, mode) for mode in modes)
    if find_spec("flashrnn") is None:
        return []
    backends = ("cuda_fused", "cuda") if problem.input.is_cuda else ("vanilla",)
    return _first_that_runs(_flashrnn(problem, backend) for backend in backends)


def _first_that_runs(contenders: Iterable[Contender]) -> list[Contender]:
    for contender in contenders:
        try:
            contender.train()
            contender.infer()
        except Exception:
            traceback.print_exc()
        else:
            return [contender]
    raise RuntimeError("the compiled peer does not run: see the log")


def _compiled_loop(problem: Problem, mode: str) -> Contender:
    loop = torch.compile(gated_loop, mode=mode, dynamic=False)
    contender = looped(f"torch.compile loop ({mode})", loop, problem)

    def forward() -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()  # or one direction would overwrite the other
        return contender.forward()

    return replace(contender, forward=forward)


def _flashrnn(problem: Problem, backend: str) -> Contender:
    """For one LSTM layer in one direction, on a dense batch in bfloat16."""
    flashrnn = import_module("flashrnn").flashrnn
    w_ih, w_hh, b_ih, b_hh = problem.layer.all_weights[0]
    gates = (4, 1, problem.case.hidden)  # one head

    def run(input: Tensor) -> Tensor:
        terms = torch.nn.functional.linear(input, w_ih).unflatten(-1, gates).transpose(0, 1)
        recurrent, bias = w_hh.unflatten(0, gates), (b_ih + b_hh).view(gates)
        states, _ = flashrnn(terms, recurrent, bias, function="lstm", backend=backend)
        output: Tensor = states[0].flatten(2).transpose(0, 1)
        return output

    return on_padded(f"FlashRNN ({backend})", run, problem.layer, problem)
