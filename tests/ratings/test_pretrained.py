import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_encoder import save_encoder

import pyopinion
from pyopinion.cli.main import main
from pyopinion.errors import InputError
from pyopinion.ratings import features
from pyopinion.ratings.demo import SAMPLE
from pyopinion.ratings.documents import Documents
from pyopinion.ratings.job import NetworkJob
from pyopinion.text.encoder import Encoder


@pytest.fixture
def bert(tmp_path):
    save_encoder(tmp_path / "bert")
    return str(tmp_path / "bert")


@pytest.fixture
def encoded(monkeypatch):
    """Every document that an encoder has read."""
    documents, table = [], features._table

    def counted(encoder, cloze, own):
        documents.extend(own)
        return table(encoder, cloze, own)

    monkeypatch.setattr(features, "_table", counted)
    return documents


def test_it_rates_words_that_only_the_encoder_can_read(quick, bert, tmp_path):
    random = np.random.default_rng(0)

    def reviews(count):
        letters = {1: list("abc"), 5: list("xyz")}
        return [("".join(random.choice(letters[k], 12)) + ".", k) for k in (1, 5) * count]

    model = quick(reviews(40), encoder=bert, epochs=8, out=tmp_path / "model")
    scores = model.evaluate([*reviews(20), ("?!", 1), ("", 5)])
    assert (scores.accuracy, scores.documents, scores.unrated, scores.skipped) == (1, 40, 1, 1)
    texts = ["", "Abcabc. Xyzzyx. \ud800", "..."]
    blank, mixed, dots = ratings = model.predict(texts, explain=True)
    assert blank.label is dots.label is None
    assert mixed.sentences[0].effect < 0 < mixed.sentences[1].effect
    assert model.predict([""]) == model.predict(texts)[:1]
    for copy in (pyopinion.load(tmp_path / "model", "cpu"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(texts)[1].expected == pytest.approx(ratings[1].expected, abs=1e-4)
    save_encoder(bert, seed=1)
    with pytest.raises(InputError, match="has changed"):
        pyopinion.load(tmp_path / "model")


def test_sentences_and_blanks_keep_to_their_documents(bert, monkeypatch):
    encoder = Encoder(bert, torch.device("cpu"))
    texts = [("ab.", "cd.", "ef."), (), ("gh.",)]
    plain = Documents(np.zeros(8, np.int32), np.full(4, 2), np.array([3, 0, 1]))
    read = features.encoded(encoder, ("so", None, "or", None), plain, texts)
    first, last = (
        encoder.features([(*own, "so", "[MASK]", "or", "[MASK]")]).numpy() for own in texts[::2]
    )

    def assert_holds(documents, sentences, blanks):
        own = documents.features
        np.testing.assert_allclose(own.table[own.sentences], sentences, atol=0.01)
        np.testing.assert_allclose(own.table[own.blanks], blanks, atol=0.01)

    chosen = read.select(np.array([2, 0]))
    assert_holds(chosen, [last[0], *first[:3]], [last[2::2], first[4::2]])
    monkeypatch.setattr("pyopinion.ratings.documents.PASSAGE_TOKENS", 4)
    assert_holds(chosen.passages()[0], [last[0], *first[:3]], [last[2::2], *[first[4::2]] * 2])


def test_an_encoder_that_fills_no_blanks_gets_no_cloze(quick, reviews, bert, tmp_path):
    assert quick(reviews[:30], encoder=bert).network.cloze
    settings = Path(bert, "tokenizer_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"mask_token": None}))
    model = quick(reviews[:30], encoder=bert, out=tmp_path / "model")
    assert model.network.cloze == ()
    assert pyopinion.load(tmp_path / "model", "cpu").predict(["Fine."])[0].label in model.labels


def test_labelled_reviews_are_encoded_once_onto_the_disk(
    quick, reviews, bert, encoded, monkeypatch
):
    kinds = set()
    monkeypatch.setattr(
        NetworkJob, "prepare", lambda job: kinds.add(type(job.training.documents.features.table))
    )
    quick([("No label.", None), *reviews[:30], ("", 3)], encoder=bert)
    assert [" ".join(sentences) for sentences in encoded] == [text for text, _ in reviews[:30]]
    assert kinds == {np.memmap}


def test_an_interrupted_encoding_is_continued(quick, reviews, bert, encoded, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "_STORED_TOKENS", 100)
    reviews, encode = reviews[:40], Encoder.features
    quick(reviews, encoder=bert, out=tmp_path / "unbroken")
    encoded.clear()

    def interrupted(*arguments):
        if len(encoded) > 30:
            raise KeyboardInterrupt
        return encode(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Encoder, "features", interrupted)
        quick(reviews, encoder=bert, out=tmp_path / "broken")
    (kept,) = tmp_path.glob("*.features")
    kept.write_bytes(kept.read_bytes() + b"half a row")
    encoded.clear()
    quick(reviews, encoder=bert, out=tmp_path / "broken")
    assert len(encoded) < 20
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert not kept.exists()


def test_the_commands_take_an_encoder_and_a_precision(bert, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("pyopinion.text.encoder._has_bfloat16", lambda device: True)
    dtypes, table = [], features._table
    monkeypatch.setattr(
        features, "_table", lambda own, *rest: dtypes.append(own.dtype) or table(own, *rest)
    )
    out, options = str(tmp_path / "model"), ["--precision", "bfloat16", "--device", "cpu"]
    training = ["--encoder", bert, "--epochs", "1", "--out", out]
    assert main(["train", "ratings", str(SAMPLE), *training, *options]) == 0
    assert main(["summarize", out, str(SAMPLE), "--aspects", "battery", *options]) == 0
    assert "battery" in capsys.readouterr().out
    assert set(dtypes) == {torch.bfloat16}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "some/model", "vectors": "some.bin"}, "reads no word vectors"),
        ({"precision": "bfloat16"}, "only a pretrained encoder"),
        ({"precision": "half"}, "float32, bfloat16"),
    ],
)
def test_bad_options(quick, reviews, options, message):
    with pytest.raises(InputError, match=message):
        quick(reviews, **options)
