import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pyopinion
from pyopinion.cli.main import main
from pyopinion.errors import InputError
from pyopinion.ratings import RatingNetwork, documents, embedding, job, train, words
from pyopinion.ratings.corpus import Corpus
from pyopinion.ratings.demo import SAMPLE
from pyopinion.ratings.formats import read_rows
from pyopinion.ratings.job import NetworkJob, NgramObjective
from pyopinion.text.vocabulary import Vocabulary

CLOTHING = Path(__file__).parents[3] / "shared/data/clothing"


def test_the_command_trains_the_model_that_python_does(quick, reviews, tmp_path, capsys):
    out = tmp_path / "shell"
    assert (
        main(
            ["train", "ratings", str(SAMPLE), "--out", str(out), "--epochs", "2", "--device", "cpu"]
        )
        == 0
    )
    assert "150 reviews in 5 classes" in capsys.readouterr().err
    model = quick(reviews, out=tmp_path / "python")
    assert out.read_bytes() == (tmp_path / "python").read_bytes()
    quick(reviews, out=tmp_path / "other", seed=1)
    assert out.read_bytes() != (tmp_path / "other").read_bytes()
    assert main(["evaluate", str(out), str(SAMPLE), "--json"]) == 0
    printed, scores = json.loads(capsys.readouterr().out), model.evaluate(reviews)
    assert [printed[key] for key in ("accuracy", "mse", "documents")] == [
        scores.accuracy,
        scores.mse,
        150,
    ]


def test_resuming_gives_the_unbroken_runs_model(quick, reviews, tmp_path, monkeypatch):
    quick(reviews, out=tmp_path / "unbroken", epochs=3)
    out, loss = tmp_path / "broken", NetworkJob.loss

    def interrupted(self, examples):
        if out.exists():
            raise KeyboardInterrupt
        return loss(self, examples)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(NetworkJob, "loss", interrupted)
        quick(reviews, out=out, epochs=3)
    assert pyopinion.load(out).evaluate(reviews).accuracy > 0.5
    with pytest.raises(InputError, match="interrupted run had different"):
        quick(reviews, reviews[:20], out=out, epochs=3, resume=True)
    monkeypatch.delattr(embedding, "has_skip_gram")  # neither is done again
    monkeypatch.delattr(NgramObjective, "fit")
    quick(reviews, out=out, epochs=3, resume=True)
    assert out.read_bytes() == (tmp_path / "unbroken").read_bytes()


def test_named_labels_on_a_handful_of_texts():
    texts = ["great", "so great", "awful", "so awful"]
    model = train(zip(texts, ["pos", "pos", "neg", "neg"], strict=True), quiet=True)
    good, bad = model.predict(["Great!", "Awful. So"], explain=True)
    assert (good.label, bad.label, good.expected) == ("pos", "neg", None)
    assert bad.sentences[0].effect > 0  # towards the predicted name
    assert "expected" not in good.to_json()


def test_a_word_only_in_the_vector_file_gets_its_vector(quick, tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text("Superb -1 0\ngood 1 0\nbad -1 0\nsuperb 1 0.1\nAwful -1 0.1\n")
    model = quick([("good", 2), ("bad", 1)] * 100, vectors=path, epochs=10)
    assert [rating.label for rating in model.predict(["Superb", "awful"])] == ["2", "1"]
    with pytest.raises(InputError, match="none of the training words"):
        quick([("gut", 2), ("schlecht", 1)], vectors=path)


def test_the_papers_recipe_has_its_sizes_and_initial_weights(quick, reviews):
    scorer = quick(reviews[:5], recipe="paper", epochs=1).scorer
    network = scorer.network
    assert (network.vectors.shape[1], network.encoder.output_size) == (200, 50)
    assert scorer.ngrams is None and not network.vectors.requires_grad
    assert 0.009 < network.composer.layer.weight_hh_l0.abs().max() < 0.011


@pytest.mark.parametrize(
    ("epochs", "plateau", "expected"), [(None, 1, 2 + 5), (None, 8, 2 + 8), (9, 1, 9)]
)
def test_the_papers_recipe_stops_when_dev_does(quick, monkeypatch, epochs, plateau, expected):
    """An epoch is one update here, and the second is the best."""
    scores = []

    def evaluate(self):
        scores.append(-abs(len(scores) - 1))
        return {"log-likelihood": scores[-1], "accuracy": 0.0}

    monkeypatch.setattr(job.NetworkJob, "evaluate", evaluate)
    monkeypatch.setattr("pyopinion.ratings.recipes._PLATEAU", plateau)
    quick([("good", 2), ("bad", 1)] * 4, recipe="paper", epochs=epochs)
    assert len(scores) == expected + 1  # the kept weights are scored once more


@pytest.mark.skipif(not CLOTHING.exists(), reason="needs the clothing reviews in ../shared/data")
def test_the_papers_recipe_learns_real_reviews(quick):
    rows = [(row.text, row.label) for row in read_rows(CLOTHING / "train.csv.gz")]
    model = quick(rows[:10000], recipe="paper", epochs=4)
    assert model.evaluate(CLOTHING / "dev.csv.gz").mse < 1.2  # always five stars scores 1.9


def test_a_dev_class_that_training_lacks_counts_as_wrong(quick):
    model = quick([("good", 2), ("bad", 1)] * 5, [("good", 2), ("best", 3)])
    assert model.labels == ("1", "2")
    assert np.isfinite(model.predict(["good, best"])[0].expected)
    assert torch.isfinite(model.scorer.mixture).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "cnn"}, "conv, lstm"),
        ({"composer": "sum"}, "average, recurrent"),
        ({"recipe": "best"}, "default, paper"),
        ({"epochs": 0}, "at least 1"),
        ({"dev": [("a", "pos")]}, "none of the model's"),
    ],
)
def test_bad_options(quick, reviews, options, message):
    with pytest.raises(InputError, match=message):
        quick(reviews, **options)


def test_one_class_is_refused(quick):
    with pytest.raises(InputError, match="every review has the label '5'"):
        quick([("a", 5), ("b", "5.0")])


def test_a_doubled_file_has_no_copy_on_both_sides(reviews):
    doubled = reviews + [(f" {text.upper()}", label) for text, label in reviews]
    training, dev = Corpus.read(doubled, Vocabulary(), grow=True).hold_out(seed=0)
    assert len(dev) == 30
    assert not set(training % len(reviews)) & set(dev % len(reviews))


def test_it_trains_without_gensim(quick, reviews, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gensim.models", None)
    assert quick(reviews, quiet=False).evaluate(reviews).accuracy > 0.5
    assert "learning co-occurrence vectors" in capsys.readouterr().err
    assert quick([("good", 2), ("bad", 1)] * 100, epochs=10).predict(["good"])[0].label == "2"


@pytest.mark.parametrize("learn", ["skip_gram_vectors", "cooccurrence_vectors"])
def test_words_that_keep_the_same_company_get_like_vectors(learn):
    if learn == "skip_gram_vectors":
        pytest.importorskip("gensim", reason="needs `make gensim`")
    texts = [f"we {verb} {thing}" for verb in ("ate", "cooked") for thing in ("rice", "fish")]
    texts += [f"they {verb} {thing}" for verb in ("drove", "sold") for thing in ("cars", "vans")]
    known = Vocabulary()
    corpus = Corpus.read([(text, 1) for text in texts * 500], known, grow=True)
    counts = words.count_words(corpus.documents, corpus.usable, len(known))
    learned = getattr(embedding, learn)(corpus.documents, corpus.usable, counts, 50, seed=0)
    rice, fish, cars = words.standardised(learned, counts)[known.lookup(["rice", "fish", "cars"])]
    assert rice.dist(fish) < 0.7 * rice.dist(cars)


def test_the_network_never_reads_much_more_than_a_passage(quick, reviews, monkeypatch):
    monkeypatch.setattr(documents, "PASSAGE_TOKENS", 200)
    monkeypatch.setattr(documents, "PART_TOKENS", 200)
    monkeypatch.setattr(job, "PASSAGE_TOKENS", 200)
    sizes, forward = [], RatingNetwork.forward

    def recording(network, batch, *rest):
        sizes.append(len(batch.ids))
        return forward(network, batch, *rest)

    monkeypatch.setattr(RatingNetwork, "forward", recording)
    long = "Terrible, awful and useless. " * 1000
    model = quick([*reviews, (long, 1), (long + "Bad.", 1)])
    whole, passage = model.predict([long, long[: len(long) // 40]], explain=True)
    assert max(sizes) < 450
    assert whole.expected == pytest.approx(passage.expected, abs=0.02)


def test_a_batch_in_parts_has_the_same_gradient(quick, reviews, monkeypatch):
    whole = quick(reviews, recipe="paper").scorer.state_dict()
    monkeypatch.setattr(job, "PASSAGE_TOKENS", 60)
    torch.testing.assert_close(quick(reviews, recipe="paper").scorer.state_dict(), whole)
