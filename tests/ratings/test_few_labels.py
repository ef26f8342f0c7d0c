from dataclasses import replace

import numpy as np
import pytest
import torch

import pyopinion
from pyopinion.ratings import Documents, train
from pyopinion.ratings.corpus import Corpus
from pyopinion.ratings.job import NetworkJob
from pyopinion.ratings.recipes import RECIPES
from pyopinion.ratings.scopes import Scopes
from pyopinion.text.tokens import tokenize
from pyopinion.text.vocabulary import Vocabulary


def test_folds_deal_every_class_evenly_and_keep_copies_together(reviews):
    doubled = reviews + [(text.upper(), label) for text, label in reviews] + [("Unique.", 6)]
    corpus = Corpus.read(doubled, Vocabulary(), grow=True)
    folds = corpus.folds(seed=0)
    assert folds[-1] == -1
    assert folds[:150].tolist() == folds[150:300].tolist()
    assert set(np.bincount(folds[:150] * 5 + corpus.targets[:150])) == {6}


def test_the_model_learns_from_all_and_no_twin_from_what_it_judges(quick, reviews, monkeypatch):
    jobs, taught, loss = set(), {}, NetworkJob._loss

    def recording(job, scorer, examples):
        jobs.add(job)
        taught.setdefault(scorer, set()).update(examples.tolist())
        return loss(job, scorer, examples)

    monkeypatch.setattr(NetworkJob, "_loss", recording)
    model, everything = quick(reviews, epochs=1), set(range(len(reviews)))
    (job,) = jobs
    assert taught[model.scorer] == everything
    assert sorted(np.concatenate([twin.judged for twin in job.learners])) == sorted(everything)
    for scorer, training, judged in job.learners[1:]:
        assert taught[scorer] == set(training.chosen) == everything - set(judged)


def test_a_run_on_noise_says_so_and_stays_unsure(quick, reviews, capsys):
    labels = np.random.default_rng(0).choice(["a", "b"], len(reviews), p=[0.7, 0.3])
    texts = [text for text, _ in reviews]
    model = quick(zip(texts, labels, strict=True), quiet=False)
    scores, advice = capsys.readouterr().err.splitlines()[-2:]
    assert scores.startswith("cross-validated accuracy 0.")
    assert scores.endswith(f"always answering 'a' scores {np.mean(labels == 'a'):.3f}")
    assert "--encoder" in advice and "more labelled reviews" in advice
    assert all(0.5 < rating.probabilities["a"] < 0.9 for rating in model.predict(texts))


def test_a_run_that_learns_ends_with_its_scores_alone(quick, reviews, capsys):
    dev = [review for review in reviews if review[1] in "25"]
    model = quick(reviews, dev, quiet=False)
    expected = f"dev accuracy {model.evaluate(dev).accuracy:.3f}; always answering '1' scores 0.000"
    assert capsys.readouterr().err.splitlines()[-1] == expected


@pytest.mark.parametrize(
    "marked",
    [
        "it is n't -very -good , sadly",
        "not -a -b -c -d -e f",
        "never not good",
        "no -one not good not -bad",
        "~nice ~, ~not -cheap but ~long but fine",
        "but not",
    ],
)
def test_scopes(marked):
    vocabulary = Vocabulary()
    text = marked.replace("-", "").replace("~", "").replace(" n't", "n't")
    tokens = tokenize([text, text], vocabulary, grow=True)
    scopes = Scopes(vocabulary)
    ids = scopes.mark(Documents(tokens.ids, tokens.sentence_lengths, tokens.sentence_counts)).ids
    words = vocabulary.words()
    names = [sign + word for sign in ("", "-", "~") for word in words]
    assert [names[index] for index in ids] == marked.split() * 2


def test_negation_and_but_turn_words_that_training_never_saw_so(tmp_path):
    reviews = [(f"It is {word}. Take {k}", 5) for k in range(20) for word in ("good", "fine")]
    reviews += [(f"It is {word}. Take {k}", 1) for k in range(20) for word in ("bad", "poor")]
    reviews += [("Not new, but mine.", 1), ("Not old, but mine.", 5)]
    model = train(reviews, reviews, epochs=5, out=tmp_path / "model", device="cpu", quiet=True)
    texts = ["It is not good.", "It is not bad.", "It is good but poor.", "It is poor but good."]
    assert [rating.label for rating in model.predict(texts)] == ["1", "5", "1", "5"]
    loaded = pyopinion.load(tmp_path / "model", "cpu")
    torch.testing.assert_close(loaded.scorer.state_dict(), model.scorer.state_dict())
    assert [rating.label for rating in loaded.predict(texts)] == ["1", "5", "1", "5"]


def test_other_languages_get_no_english_scopes(quick):
    assert quick([("bom no geral", 2), ("mau no geral", 1)]).scorer.scopes is None


def test_a_large_corpus_gets_no_scopes(quick):
    reviews = [("not bad", 2), ("not good", 1)]
    for limit in (4, 5):
        model = quick(reviews, recipe=replace(RECIPES["default"], scopes_below=limit))
        assert (model.scorer.scopes is None) == (limit == 4)
