"""The commands that a GPU owner runs, through the host harness."""

import runpy
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
import torch
from cuda_cases import running
from gpu_owner import as_gpu_owner
from sanitizers import ROOT

from pyopinion.cli.main import main
from pyopinion.diagnostics import cases, contenders, report
from pyopinion.diagnostics.parity import relative_error
from pyopinion.diagnostics.race import race
from pyopinion.diagnostics.tuning import tolerance_of
from pyopinion.nn import route
from pyopinion.nn.backends.cuda.plan import DTYPES
from pyopinion.nn.backends.cuda.shapes import TENSOR_CORES, Format

pytestmark = pytest.mark.filterwarnings("ignore:.*vectors")
MPQA = ROOT.parent / "shared" / "data" / "mpqa"


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    spans = tmp_path_factory.mktemp("data") / "spans.jsonl"
    with spans.open("w") as file, redirect_stdout(file):
        runpy.run_path(ROOT / "benchmarks" / "cuda" / "span_sample.py")
    return {
        "spans": ["spans", spans, "--hidden", "12"],
        "spans, paper": ["spans", spans, "--hidden", "12", "--recipe", "paper"],
        "ratings": ["ratings", ROOT / "pyopinion" / "ratings" / "sample.csv"],
        "MPQA": ["spans", MPQA, "--fold", "0"],
    }


def test_check_passes_in_every_dtype(capsys):
    with as_gpu_owner() as controls:
        status = main(["check"])
        assert controls.launches > 0
    rows = [row.split() for row in capsys.readouterr().out.splitlines() if row.startswith("cuda ")]
    assert [(row[1], row[-1]) for row in rows] == [
        (dtype, "ok") for dtype in ("float64", "float32", "float16", "bfloat16")
    ]
    assert status == 0


@pytest.fixture
def quick_bench(monkeypatch):
    monkeypatch.setattr(report, "race", partial(race, seconds=0, rounds=1))
    return lambda *chosen: monkeypatch.setattr(cases, "QUICK_CASES", chosen)


def test_bench_accepts_cudnn_although_it_rounds_to_tf32(capsys, quick_bench):
    papers = [replace(case, batch=12) for case in cases.QUICK_CASES]
    quick_bench(*papers)
    with as_gpu_owner():
        problem = cases.make_problem(papers[0], "cuda")
        ours, cudnn = contenders.ours(problem), contenders.torch_peers(problem)[0]
        assert max(map(relative_error, cudnn.train(), ours.train())) > 0.02
        assert main(["bench", "--quick"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "the host harness" in lines[0] and len(lines) == 2 + 4
    assert torch.backends.cudnn.allow_tf32


def test_a_failing_row_does_not_lose_the_others(capsys, quick_bench, monkeypatch):
    quick_bench(*(cases.Case(cell, 3, 4, 1, False, 2, 2, "dense") for cell in ("gru", "tanh")))
    with as_gpu_owner():
        monkeypatch.setattr(
            torch._VF, "gru", lambda input, state, *_: (state.expand(2, 2, 4), state)
        )
        assert main(["bench", "--quick"]) == 1
        monkeypatch.undo()
    rows = capsys.readouterr().out.splitlines()[2:]
    assert ["FAILED" in row for row in rows] == [True, True, False, False]


class Enough(BaseException):
    pass


def first_losses(command, folder, count):
    """From the first update that runs a recurrent layer."""
    losses, backward, layers = [], torch.autograd.backward, mock.Mock(wraps=route.run)

    def recording(loss, **defaults):
        if defaults:  # a torch function mode is passing the same call on
            return backward(*loss, **defaults)
        if layers.called:
            losses.append(loss.item())
        if len(losses) == count:
            raise Enough
        return backward(loss)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Enough):
        patch.setattr(torch.autograd, "backward", recording)
        patch.setattr(route, "run", layers)
        main([*map(str, command), "--quiet", "--out", str(folder / "model")])
    return losses


@pytest.mark.parametrize("task", ["spans", "spans, paper", "ratings", "MPQA"])
def test_updates_have_the_cpus_loss(tmp_path_factory, commands, task):
    if task == "MPQA" and not MPQA.exists():
        pytest.skip("needs the MPQA corpus")
    command = commands[task]
    expected = first_losses(
        ["train", *command, "--device", "cpu"], tmp_path_factory.mktemp("cpu"), 3
    )
    with as_gpu_owner() as controls:
        losses = first_losses(["train", *command], tmp_path_factory.mktemp("gpu"), 3)
        assert controls.launches > 0
    assert losses == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("format", [Format.TF32, Format.FLOAT16, Format.BFLOAT16])
@pytest.mark.parametrize("task", ["spans", "ratings"])
def test_updates_in_lower_precision_have_nearly_that_loss(tmp_path_factory, commands, task, format):
    command = ["train", *commands[task]]
    expected = first_losses([*command, "--device", "cpu"], tmp_path_factory.mktemp("cpu"), 3)
    cast = torch.autocast("cpu", DTYPES[format], format != Format.TF32, cache_enabled=False)
    with as_gpu_owner(), running(TENSOR_CORES, format), cast:
        losses = first_losses(command, tmp_path_factory.mktemp("gpu"), 3)
    assert losses != expected and losses == pytest.approx(expected, rel=tolerance_of(format))
