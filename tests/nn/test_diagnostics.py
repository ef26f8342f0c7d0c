"""The check and bench commands, and what they rest on."""

from dataclasses import replace

import pytest

from pyopinion.cli.main import main
from pyopinion.diagnostics import cases, contenders
from pyopinion.diagnostics.race import race
from pyopinion.nn.backends import cpu as cpu_backend

TINY = [
    cases.Case("gated", 5, 6, 2, True, 4, 3, "lengths"),
    cases.Case("lstm", 5, 6, 1, False, 4, 3, outlier=9),
    cases.Case("relu", 5, 6, 2, True, 2, 3, "dense"),
]


def test_check_passes_and_fails_on_a_wrong_kernel(capsys, monkeypatch):
    assert main(["check"]) == 0
    assert "baseline float64" in capsys.readouterr().out

    forward = cpu_backend.forward

    def slightly_wrong(call, save):
        results = forward(call, save)
        return results._replace(output=results.output * 1.001)

    monkeypatch.setattr(cpu_backend, "forward", slightly_wrong)
    assert main(["check"]) == 1
    assert "FAILED" in capsys.readouterr().out


def test_bench_prints_a_row_for_each_mode(capsys, monkeypatch):
    monkeypatch.setattr(cases, "QUICK_CASES", TINY[:1])
    assert main(["bench", "--quick"]) == 0
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.startswith("gated 5>2x6 bi") and row.endswith("loop") for row in rows] == [
        True,
        True,
    ]


@pytest.mark.parametrize("case", TINY, ids=str)
def test_only_peers_with_our_answer_are_timed(device, case):
    problem = cases.make_problem(case, device)
    ours, peers = contenders.ours(problem), contenders.torch_peers(problem)
    cheat = replace(ours, name="cheat", forward=lambda: ours.forward() * 0.5)
    result = race(problem, [ours, *peers, cheat], training=True, seconds=0, rounds=1)
    assert result.wrong == ["cheat"]
    assert list(result.seconds) == [ours.name, *(peer.name for peer in peers)]


def test_fresh_cases_are_seeded_and_cover_every_cell_and_form():
    drawn = cases.fresh_cases(50, seed=1)
    assert drawn == cases.fresh_cases(50, seed=1) != cases.fresh_cases(50, seed=2)
    assert len({case.cell for case in drawn}) == 5
    assert {case.form for case in drawn} == {"dense", "packed", "lengths"}
