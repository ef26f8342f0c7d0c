"""The commands that a GPU owner runs, through the host harness."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from gpu_owner import as_gpu_owner
from sanitizers import ROOT

from pyopinion.cli.main import main
from pyopinion.diagnostics import cases, contenders, report
from pyopinion.diagnostics.parity import relative_error
from pyopinion.diagnostics.race import race

pytestmark = pytest.mark.filterwarnings("ignore:.*vectors")
MPQA = ROOT.parent / "shared" / "data" / "mpqa"
SAMPLES = {
    task: next(Path(ROOT, "pyopinion", task).glob("sample.*")) for task in ("spans", "ratings")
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
    losses, backward = [], torch.autograd.backward

    def recording(loss):
        losses.append(loss.item())
        if len(losses) == count:
            raise Enough
        backward(loss)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Enough):
        patch.setattr(torch.autograd, "backward", recording)
        main([*map(str, command), "--quiet", "--out", str(folder / "model")])
    return losses


@pytest.mark.parametrize(
    "command",
    [
        ["spans", SAMPLES["spans"], "--hidden", "12"],
        ["spans", SAMPLES["spans"], "--recipe", "paper", "--hidden", "12"],
        ["ratings", SAMPLES["ratings"]],
        pytest.param(
            ["spans", MPQA, "--fold", "0"],
            marks=pytest.mark.skipif(not MPQA.exists(), reason="needs the MPQA corpus"),
        ),
    ],
    ids=["spans", "spans, paper", "ratings", "MPQA"],
)
def test_updates_have_the_cpus_loss(tmp_path_factory, command):
    expected = first_losses(
        ["train", *command, "--device", "cpu"], tmp_path_factory.mktemp("cpu"), 3
    )
    with as_gpu_owner() as controls:
        losses = first_losses(["train", *command], tmp_path_factory.mktemp("gpu"), 3)
        assert controls.launches > 0
    assert losses == pytest.approx(expected, rel=1e-4)
