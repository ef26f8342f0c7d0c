import csv
import io
import json
import pickle

import linked_sample
import pytest

import pyopinion
from pyopinion.cli.main import main
from pyopinion.io.model_file import ModelFile
from pyopinion.spans import Scores, cross_validate, inputs, read_corpus, score, train

QUICK = {"quiet": True, "device": "cpu", "hidden": 24, "layers": 1, "rate": 0.02, "members": 2}
UNSEEN = linked_sample.records(20, seed=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("links") / "model"
    train(linked_sample.records(300), epochs=15, out=path, **QUICK)
    return path


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        return capsys.readouterr()[status]

    return run


def told(tagged):
    return [
        (o.polarity, *([s.text for s in part] for part in (o.expression, o.target, o.holder)))
        for o in tagged.opinions
    ]


def test_parts_may_be_absent_shared_or_in_pieces(model):
    tagger, gold = pyopinion.load(model), read_corpus(UNSEEN)
    predictions = tagger.predict([example.text for example in gold])
    assert list(map(told, predictions)) == list(map(told, gold))
    assert all(0 < o.score <= 1 for found in predictions for o in found.opinions)
    assert tagger.evaluate(UNSEEN).opinions.exact.f1 == 1
    assert pickle.loads(pickle.dumps(tagger)).predict([gold[0].text]) == predictions[:1]
    assert [found.opinions for found in tagger.predict(["", "the"])] == [(), ()]


def test_links_stay_in_their_sentences_whatever_the_batches(model, monkeypatch):
    tagger, gold = pyopinion.load(model), read_corpus(UNSEEN)
    monkeypatch.setattr(inputs, "_INFERENCE_TOKENS", 30)
    _, joined = tagger.predict(["", "\n\n".join(example.text for example in gold)])
    assert told(joined) == [opinion for example in gold for opinion in told(example)]


def test_only_a_linked_model_needs_the_second_format(model, tagger):
    assert (ModelFile.read(model).version, tagger.to_file().version) == (2, 1)


def test_a_corpus_without_links_gives_no_opinions(tagger, sample, run, tmp_path):
    assert not tagger.linked
    assert "opinions" not in tagger.predict(["Residents praised it."])[0].to_json()
    assert "opinions" not in tagger.evaluate(sample).to_json()
    tagger.save(tmp_path / "model")
    (tmp_path / "in.txt").write_text("Fine")
    error = run("predict", tmp_path / "model", tmp_path / "in.txt", "--format", "semeval", status=1)
    assert "trained on linked opinions" in error


def test_every_format_shows_the_links(model, run, tmp_path):
    (path := tmp_path / "in.txt").write_text("we found the soup good and dire")
    phrases = ["Positive: good → soup (we)", "Negative: dire → soup (we)"]
    shown = {
        f: run("predict", model, path, "--format", f) for f in ("text", "csv", "html", "jsonl")
    }
    assert shown["text"].splitlines()[1:] == [f"    {phrase}" for phrase in phrases]
    (row,) = csv.DictReader(io.StringIO(shown["csv"]))
    assert row["predicted opinions"] == " | ".join(phrases)
    assert shown["html"].count("</mark> → <mark") == 2
    first = json.loads(shown["jsonl"])["opinions"][0]
    assert first.keys() == {"polarity", "score", "expression", "target", "holder"}
    assert (first["target"][0]["start"], first["target"][0]["text"]) == (13, "soup")


@pytest.mark.parametrize("form", ["semeval", "jsonl"])
def test_predictions_can_be_scored(model, run, tmp_path, form):
    (gold := tmp_path / "gold.json").write_text(json.dumps(UNSEEN))
    run("predict", model, gold, "--format", form, "--out", tmp_path / "out")
    scores = json.loads(run("score", gold, tmp_path / "out", "--json"))
    assert scores == json.loads(run("evaluate", model, gold, "--json"))
    assert scores["opinions"]["graph"] == {"precision": 1, "recall": 1, "f1": 1}
    assert Scores.from_json(scores).to_json() == scores


def test_semeval_output_keeps_ids_and_whole_tokens(model, run, tmp_path):
    (path := tmp_path / "in.jsonl").write_text(
        '{"sent_id": "a-7", "text": "good bed, simply bad!"}'
    )
    (record,) = json.loads(run("predict", model, path, "--format", "semeval"))
    assert (record["sent_id"], record["text"]) == ("a-7", "good bed, simply bad!")
    assert [(o["Polar_expression"], o["Target"], o["Source"]) for o in record["opinions"]] == [
        ([["good"], ["0:4"]], [["bed,"], ["5:9"]], [[], []]),
        ([["bad!"], ["17:21"]], [[], []], [[], []]),
    ]


@pytest.mark.filterwarnings("ignore:.*nothing but O")
def test_the_papers_recipe_learns_links_too():
    options = {"recipe": "paper", "hidden": 16, "layers": 1, "epochs": 60, "rate": 0.004}
    tagger = train(linked_sample.records(40), UNSEEN, quiet=True, device="cpu", **options)
    assert tagger.evaluate(UNSEEN).opinions.graph.f1 > 0.5


def test_cross_validation_reports_opinions():
    result = cross_validate(linked_sample.records(100), folds=2, epochs=8, **QUICK)
    f1s = [scores.opinions.graph.f1 for scores in result.folds.values()]
    assert result.mean.opinions.graph.f1 == pytest.approx(sum(f1s) / 2)


def annotated(*opinions, name="a"):
    """Of the text "a b c d e f": each opinion is a polarity and the letters of its three parts."""

    def part(letters):
        starts = [2 * "abcdef".index(letter) for letter in letters]
        return [list(letters), [f"{start}:{start + 1}" for start in starts]]

    keys = ("Polar_expression", "Target", "Source")
    found = [
        {"Polarity": polarity} | dict(zip(keys, map(part, parts), strict=True))
        for polarity, *parts in opinions
    ]
    return {"sent_id": name, "text": "a b c d e f", "opinions": found}


@pytest.mark.parametrize(
    ("predicted", "graph", "exact"),
    [
        ([("P", "ab", "d", "")], (1, 1), (1, 1)),
        ([("P", "a", "de", "")], (5 / 6, 5 / 6), (0, 0)),
        ([("N", "ab", "d", "")], (0, 0), (0, 0)),
        ([("P", "ab", "", "")], (0, 0), (0, 0)),
        ([("P", "ab", "d", "f")], (0, 0), (0, 0)),
        ([("P", "ab", "d", ""), ("P", "c", "d", "")], (1 / 2, 1), (1 / 2, 1)),
        # The right polarity makes the match, and the best overlap of any polarity is earned.
        ([("P", "a", "d", ""), ("N", "ab", "d", "")], (1 / 2, 1), (0, 0)),
        ([], (0, 0), (0, 0)),
    ],
)
def test_measures(predicted, graph, exact):
    gold = [annotated(("P", "ab", "d", "")), annotated(name="b")]
    found = score(gold, [annotated(name="b"), annotated(*predicted)]).opinions
    assert (found.graph.precision, found.graph.recall) == pytest.approx(graph)
    assert (found.exact.precision, found.exact.recall) == pytest.approx(exact)
