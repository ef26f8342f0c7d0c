"""The fixed cases under pytest-benchmark: pytest benchmarks/layers/test_layers.py"""

import pytest
import torch

from pyopinion.diagnostics.cases import CASES, make_problem
from pyopinion.diagnostics.contenders import ours, torch_peers
from pyopinion.diagnostics.parity import relative_error


@pytest.mark.parametrize("side", ["pyopinion", "torch"])
@pytest.mark.parametrize("mode", ["train", "infer"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_layer(benchmark, case, mode, side):
    problem = make_problem(case, "cuda" if torch.cuda.is_available() else "cpu")
    sides = {"pyopinion": ours(problem), "torch": torch_peers(problem)[-1]}
    assert relative_error(*(entry.to_padded(entry.infer()) for entry in sides.values())) < 1e-2

    def call():
        getattr(sides[side], mode)()
        torch.get_device_module(problem.input.device).synchronize()

    benchmark.group = f"{case}, {mode}"
    benchmark.pedantic(call, rounds=15, warmup_rounds=3)
