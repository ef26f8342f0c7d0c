import json

import numpy as np
import pytest
import torch

import pyopinion
from pyopinion.errors import InputError
from pyopinion.ratings import RatingNetwork
from pyopinion.ratings.demo import EXAMPLES
from pyopinion.ratings.scorer import Scorer


def table(ratings):
    return np.array([list(rating.probabilities.values()) for rating in ratings])


def test_the_demo_rates_unseen_texts(model):
    ratings = model.predict(EXAMPLES)
    assert [rating.label for rating in ratings] == ["5", "4", "3", "1"]
    assert list(ratings[0].probabilities) == ["1", "2", "3", "4", "5"] == list(model.labels)
    np.testing.assert_allclose(table(ratings).sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(
        [r.expected for r in ratings], table(ratings) @ np.arange(1, 6), atol=1e-5
    )


def test_every_text_gets_its_own_result_in_any_batch(model):
    texts = ["", EXAMPLES[0], " \n", "\ud800 qwzx", EXAMPLES[3] * 2000, "<br />"]
    alone = table([model.predict([text])[0] for text in texts])
    np.testing.assert_allclose(table(model.predict(texts * 4)), np.tile(alone, (4, 1)), atol=1e-4)
    np.testing.assert_allclose(alone[0], 0.2, atol=0.03)  # the classes' shares in training
    assert model.predict([]) == []


def test_a_saved_model_predicts_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    state = torch.get_rng_state()
    loaded = pyopinion.load(tmp_path / "model")
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_allclose(
        table(loaded.predict(EXAMPLES)), table(model.predict(EXAMPLES)), atol=1e-4
    )


def test_effects_come_with_their_sentences(model):
    parts = ["Wonderful, I love it!", "terrible and useless.", "It is okay."]
    blank, rating = model.predict(["", "<br />".join(parts)], explain=True)
    assert blank.sentences == ()
    assert [sentence.text for sentence in rating.sentences] == parts
    effects = [sentence.effect for sentence in rating.sentences]
    assert effects[0] > 0 > effects[1]
    record = json.loads(json.dumps(rating.to_json()))
    assert record["sentences"][1] == {
        "start": 27,
        "end": 48,
        "text": parts[1],
        "effect": effects[1],
    }


def test_an_effect_is_the_sentences_own_polarity(model):
    texts = [*EXAMPLES, "We loved it. " * 50 + "Qwzx."]
    praise, mixed, _, complaint, repeated = (
        np.sign([s.effect for s in r.sentences]).tolist()
        for r in model.predict(texts, explain=True)
    )
    assert (praise, mixed, complaint) == ([1, 1], [1, -1], [1, -1])
    assert repeated == [1] * 50 + [0]  # saying it again does not make it neutral


def test_a_text_without_a_known_word_gets_no_label(model, reviews):
    texts = ["", " ", "qwzx.", "Это хорошо!", "...", "<br />"]
    for rating in model.predict(texts, explain=True):
        assert rating.label is rating.expected is rating.to_json()["label"] is None
    scores = model.evaluate([*reviews, ("qwzx!", 3)])
    assert (scores.documents, scores.unrated) == (len(reviews), 1)
    with pytest.raises(InputError, match="no text has a word that the model knows"):
        model.evaluate([("qwzx", 3)])


def test_evaluate_agrees_with_predict(model, reviews):
    scores = model.evaluate([*reviews, ("", 3)])
    errors = np.array([float(r.label) for r in model.predict(text for text, _ in reviews)])
    errors -= [float(label) for _, label in reviews]
    assert (scores.accuracy, scores.mse) == (np.mean(errors == 0), np.mean(errors**2))
    assert (scores.documents, scores.skipped) == (len(reviews), 1)
    with pytest.raises(InputError, match=r"\(pos\) are none of the model's \(1, 2"):
        model.evaluate([("good", "pos")])


def test_calibration_recovers_the_true_probabilities():
    torch.manual_seed(0)
    logits = torch.randn(20_000, 3)
    targets = torch.distributions.Categorical(logits=logits).sample().numpy()
    overconfident = (3 * logits + torch.tensor([2.0, 0, -1]))[:, :, None]
    scorer = Scorer(RatingNetwork(torch.zeros(1, 2), 3), None)
    scorer.calibrate(overconfident, targets)
    assert (scorer.combine(overconfident).exp() - logits.softmax(1)).abs().max() < 0.03
