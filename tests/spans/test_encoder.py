import string

import linked_sample
import pytest
import torch
from tiny_encoder import POSITIONS, save_encoder

import pyopinion
from pyopinion import _cpu
from pyopinion.errors import InputError
from pyopinion.spans import train
from pyopinion.text.encoder import Encoder

pytest.importorskip("transformers")

CPU = torch.device("cpu")


def test_a_word_is_the_mean_of_its_subwords(tmp_path):
    model = save_encoder(tmp_path)
    features = Encoder(str(tmp_path), CPU).features([("a",) * 9, ("ab", "\u200b", "cde")])
    states = model(
        torch.tensor([[2, 5, 32, 7, 34, 35, 3]]), output_hidden_states=True
    ).hidden_states
    mean = torch.stack(states).mean(dim=0)[0]
    words = torch.stack([mean[1:3].mean(dim=0), torch.zeros(16), mean[3:6].mean(dim=0)])
    expected = torch.nn.functional.layer_norm(words, [16])
    torch.testing.assert_close(features[9:].float(), expected, atol=2e-3, rtol=0)


def test_windows_count_every_subword_of_a_long_sentence_once(tmp_path):
    save_encoder(tmp_path, context=False)
    encoder = Encoder(str(tmp_path), CPU)
    words = (
        *["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog"] * 4,
        string.ascii_lowercase * 2,
    )
    assert max(len(window.pieces) for window in encoder._windows([words])) <= POSITIONS
    alone = encoder.features([(word,) for word in words])
    torch.testing.assert_close(encoder.features([words]), alone, atol=4e-3, rtol=0)


def test_training_encodes_once_and_the_model_knows_its_encoder(tmp_path, sample, monkeypatch):
    save_encoder(tmp_path / "bert")
    encoded, features = [], Encoder.features

    def counted(encoder, sentences, *rest):
        encoded.extend(sentences)
        return features(encoder, sentences, *rest)

    monkeypatch.setattr(Encoder, "features", counted)
    options = {"hidden": 16, "layers": 1, "rate": 0.02, "epochs": 8, "quiet": True, "device": "cpu"}
    model = train(sample, encoder=str(tmp_path / "bert"), **options)
    assert len(encoded) == len(sample)
    assert model.evaluate(sample)["all"].proportional.f1 > 0.6

    model.save(tmp_path / "model")
    texts = ["", sample[0].text + " \ud800"]
    assert pyopinion.load(tmp_path / "model", "cpu").predict(texts) == model.predict(texts)
    save_encoder(tmp_path / "bert", seed=1)
    with pytest.raises(InputError, match="has changed"):
        pyopinion.load(tmp_path / "model")


def test_a_linked_tagger_evens_out_its_encoders_dimensions(tmp_path):
    save_encoder(tmp_path / "bert")
    records = linked_sample.records(50)
    options = {"hidden": 8, "layers": 1, "members": 1, "rate": 0.03, "epochs": 12, "quiet": True}
    model = train(records, records, encoder=str(tmp_path / "bert"), device="cpu", **options)
    texts = [record["text"] for record in records]
    mean, scale = model.network.standard
    evened = (model.sources.encoder.features([tuple(t.split()) for t in texts]) - mean) * scale
    torch.testing.assert_close(evened.mean(0), torch.zeros(16), atol=0.05, rtol=0)
    torch.testing.assert_close(evened.std(0), torch.ones(16), atol=0.1, rtol=0)
    model.save(tmp_path / "model")
    assert pyopinion.load(tmp_path / "model", "cpu").predict(texts) == model.predict(texts)


def test_a_folder_without_an_encoder_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be loaded"):
        Encoder(str(tmp_path), CPU)


def test_batches_hold_little_padding_and_change_no_feature(tmp_path):
    save_encoder(tmp_path)
    encoder = Encoder(str(tmp_path), CPU)
    sentences = [("a",) * 20] + [("b", "c")] * 600 + [("d",) * (k % 9 + 1) for k in range(90)]
    windows = sorted(encoder._windows(sentences), key=lambda window: -len(window.pieces))
    padded = sum(len(batch) * len(batch[0].pieces) for batch in encoder._batches(windows))
    assert padded < 1.1 * sum(len(window.pieces) for window in windows)
    alone = {words: encoder.features([words]) for words in set(sentences)}
    expected = torch.cat([alone[words] for words in sentences])
    torch.testing.assert_close(encoder.features(sentences), expected, atol=4e-3, rtol=0)


@pytest.mark.filterwarnings("ignore:.*nothing but O")
@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_the_encoder_follows_the_precision(tmp_path, sample, monkeypatch, has_bfloat16):
    save_encoder(tmp_path / "bert")
    exact = train(
        sample, encoder=str(tmp_path / "bert"), hidden=4, epochs=1, device="cpu", quiet=True
    )
    exact.save(tmp_path / "model")
    monkeypatch.setattr(_cpu, "products", lambda: {"bfloat16": ["own"] * has_bfloat16 + ["float"]})
    lowered = pyopinion.load(tmp_path / "model", "cpu", precision="bfloat16")
    first, second = (model.encoder.features([("so", "good")]) for model in (exact, lowered))
    assert torch.equal(first, second) != has_bfloat16
    torch.testing.assert_close(first, second, atol=0.1, rtol=0)
    lowered.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()
