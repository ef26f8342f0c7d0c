import json
import math

import pytest

from pyopinion.cli.main import main
from pyopinion.errors import InputError
from pyopinion.spans import Scores, compare, cross_validate
from pyopinion.spans.crossval import CrossValidation
from pyopinion.spans.metrics import LabelScores, Measure
from pyopinion.spans.train import Trainer

QUICK = {"quiet": True, "hidden": 8, "layers": 1, "rate": 0.05, "epochs": 3}
FLAGS = ["--quiet", "--hidden=8", "--layers=1", "--rate=0.05", "--epochs=3"]
pytestmark = pytest.mark.filterwarnings("ignore:.*nothing but O")


def run_with(f1s, data="same"):
    folds = {k: Scores({"X": LabelScores(*[Measure(f, f, f)] * 3)}) for k, f in enumerate(f1s)}
    return CrossValidation({"data": data, "folds": 10}, folds)


def test_folds_split_documents_and_an_interrupted_run_continues(sample, tmp_path, monkeypatch):
    records = [{"text": e.text, **e.to_json(), "doc_id": k // 5} for k, e in enumerate(sample)]
    whole = cross_validate(records, folds=3, **QUICK)
    seen, real = [], Trainer.train

    def interrupted(trainer, train, dev, recipe):
        seen.append({example.document for example in [*train, *dev]})
        if len(seen) == 2:
            raise KeyboardInterrupt
        return real(trainer, train, dev, recipe)

    monkeypatch.setattr(Trainer, "train", interrupted)
    out = tmp_path / "run.json"
    with pytest.raises(KeyboardInterrupt):
        cross_validate(records, folds=3, out=out, **QUICK)
    assert cross_validate(records, folds=3, out=out, **QUICK) == whole
    assert len(seen) == 4
    assert sorted(int(d) for trained in seen[:1] + seen[2:] for d in trained) == sorted(
        [*range(30)] * 2
    )
    assert whole.mean["DSE"].exact.f1 == pytest.approx(
        sum(s["DSE"].exact.f1 for s in whole.folds.values()) / 3
    )
    with pytest.raises(InputError, match="different seed"):
        cross_validate(records, folds=3, out=out, seed=1, **QUICK)


def test_another_file_is_not_overwritten(sample, tmp_path):
    (out := tmp_path / "notes.json").write_text('{"folds": 3}')
    with pytest.raises(InputError, match="not the result of a cross-validation"):
        cross_validate(sample, out=out, **QUICK)
    assert out.read_text() == '{"folds": 3}'


def test_the_paired_t_test():
    # Differences of 1, 2 and 3 points give t = 2 sqrt(3). With 2 degrees of freedom,
    # p = 1 - t / sqrt(t^2 + 2).
    difference = compare(run_with([0.5, 0.6, 0.7, 0.1]), run_with([0.51, 0.62, 0.73])).labels["X"]
    assert difference["exact"].p == pytest.approx(1 - math.sqrt(12 / 14))
    assert (difference["exact"].first, difference["exact"].second) == pytest.approx((0.6, 0.62))
    assert compare(run_with([0.5, 0.6]), run_with([0.5, 0.6])).labels["X"]["binary"].p == 1
    with pytest.raises(InputError, match="different data"):
        compare(run_with([0.5, 0.6]), run_with([0.5, 0.6], data="other"))
    with pytest.raises(InputError, match="needs two folds"):
        compare(run_with([0.5]), run_with([0.5, 0.6]))


def test_the_commands_on_an_mpqa_folder(mpqa_folder, sample, tmp_path, capsys):
    def command(*words):
        assert main(list(map(str, words))) == 0
        return capsys.readouterr().out

    model, results, texts = tmp_path / "model", tmp_path / "run.json", tmp_path / "texts.txt"
    command("train", "spans", mpqa_folder, "--fold=2", "--out", model, *FLAGS)
    scores = json.loads(command("evaluate", model, mpqa_folder, "--fold=2", "--json"))
    assert list(scores) == ["DSE", "ESE", "all"]
    assert scores["all"]["binary"]["f1"] > 0

    texts.write_text("".join(example.text + "\n" for example in sample[2::13]))
    (predicted := tmp_path / "predicted.jsonl").write_text(command("predict", model, texts))
    assert json.loads(command("score", mpqa_folder, predicted, "--fold=2", "--json")) == scores

    table = command("crossval", "spans", mpqa_folder, "--only", 1, 2, "--out", results, *FLAGS)
    assert table.startswith("mean of 2 of 10 test folds")
    assert json.loads(results.read_text())["folds"]["2"] == scores
    assert "paired t-test over 2 folds" in command("crossval", "compare", results, results)
