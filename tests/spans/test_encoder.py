import string

import linked_sample
import pytest
import torch

import pyopinion
from pyopinion.errors import InputError
from pyopinion.spans import train
from pyopinion.spans.encoder import Encoder

transformers = pytest.importorskip("transformers")

CPU = torch.device("cpu")
POSITIONS = 24


def save_encoder(folder, seed=0, context=True):
    """A random BERT whose subwords are single letters."""
    letters = string.ascii_lowercase
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    transformers.BertTokenizer({piece: k for k, piece in enumerate(pieces)}).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(pieces),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=POSITIONS,
    )
    torch.manual_seed(seed)
    model = transformers.BertModel(config).eval()
    if not context:
        torch.nn.init.zeros_(model.encoder.layer[0].attention.output.dense.weight)
        torch.nn.init.zeros_(model.embeddings.position_embeddings.weight)
    model.save_pretrained(folder)
    return model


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
