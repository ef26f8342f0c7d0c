import numpy as np
import pytest
import torch

from pyopinion.ratings import Composer, ConvEncoder, Documents, LSTMEncoder, RatingNetwork
from pyopinion.ratings.composers import COMPOSERS
from pyopinion.ratings.encoders import ENCODERS
from pyopinion.ratings.ngrams import buckets_of

LENGTHS = torch.tensor([1, 2, 3, 1, 4, 17, 2, 5])


def sentences():
    torch.manual_seed(0)
    vectors = torch.randn(12, 7, dtype=torch.float64, requires_grad=True)
    return vectors, torch.randint(12, (int(LENGTHS.sum()),))


def documents_of(*texts):
    """Each text is a list of sentences of ids."""
    ids = [word for text in texts for sentence in text for word in sentence]
    lengths = [len(sentence) for text in texts for sentence in text]
    return Documents(
        np.array(ids, np.int32), np.array(lengths, np.int64), np.array([*map(len, texts)])
    )


def assert_same_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    weights = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(o, inputs, weights) for o in (actual, expected))
    )


def literal_convolution(encoder, words):
    means = []
    for width, linear in zip((1, 2, 3), encoder.filters, strict=True):
        padded = torch.cat([words, words.new_zeros(max(0, width - len(words)), words.shape[1])])
        windows = [linear(padded[i : i + width].flatten()) for i in range(len(padded) - width + 1)]
        means.append(torch.stack(windows).mean(0).tanh())
    return sum(means) / 3


@pytest.mark.parametrize("projected", [False, True])
def test_summed_convolution_is_the_literal_one(projected):
    vectors, ids = sentences()
    encoder = ConvEncoder(7, 5).double()
    expected = torch.stack(
        [literal_convolution(encoder, s) for s in vectors[ids].split(LENGTHS.tolist())]
    )
    actual = encoder(encoder.project(vectors) if projected else vectors, ids, LENGTHS)
    assert_same_with_gradients(actual, expected, [vectors, *encoder.parameters()])


@pytest.mark.parametrize("bidirectional", [False, True])
def test_lstm_encoder_is_torch_on_each_sentence(bidirectional):
    vectors, ids = sentences()
    encoder = LSTMEncoder(7, 5, bidirectional).double()
    plain = torch.nn.LSTM(7, 5, bidirectional=bidirectional).double()
    plain.load_state_dict(encoder.lstm.state_dict())
    states = [plain(sentence)[0] for sentence in vectors[ids].split(LENGTHS.tolist())]
    expected = torch.stack([s.mean(0) if bidirectional else s[-1] for s in states])
    assert_same_with_gradients(encoder(vectors, ids, LENGTHS), expected, [vectors])


def papers_composer(name, weights, rows):
    def states(rows, suffix):
        w, v, b, c = (
            weights[f"layer.{n}_l0{suffix}"]
            for n in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        result = [rows.new_zeros(v.shape[1])]
        for row in rows:
            h = result[-1]
            total = w @ row + v @ h + b + c
            if "gated" in name:
                i, f, g = total.chunk(3)
                total = i.sigmoid() * g.tanh() + f.sigmoid() * h
            result.append(total.tanh())
        return torch.stack(result[1:])

    if name == "average":
        return rows.mean(0)
    if name.startswith("bi-"):
        return torch.cat([states(rows, "").mean(0), states(rows.flip(0), "_reverse").mean(0)])
    return states(rows, "").mean(0) if name.endswith("mean") else states(rows, "")[-1]


@pytest.mark.parametrize("name", COMPOSERS)
def test_composers_follow_the_papers_equations(name):
    vectors, ids = sentences()
    composer = Composer(name, 7, 4).double()
    weights = dict(composer.named_parameters())
    expected = [
        papers_composer(name, weights, rows) for rows in vectors[ids].split(LENGTHS.tolist())
    ]
    actual = composer(vectors[ids], LENGTHS)
    assert_same_with_gradients(actual, torch.stack(expected), [vectors, *weights.values()])


@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_document_gets_the_same_logits_alone_in_a_batch_and_projected(encoder):
    network = RatingNetwork(sentences()[0].detach(), 3, encoder, hidden_size=6).double()
    texts = [[[1, 2, 3], [4]], [], [[5, 0]] * 30, [[7] * 50]]
    alone = torch.cat([network(documents_of(text)) for text in texts])
    torch.testing.assert_close(network(documents_of(*texts)), alone)
    torch.testing.assert_close(network(documents_of(*texts), network.project_vocabulary()), alone)


def test_no_document_is_truncated():
    network = RatingNetwork(sentences()[0].detach(), 3).double()
    long = [[1] * 900] * 200
    changed = [*long[:-1], [1] * 899 + [2]]
    first, second = network(documents_of(long, changed))
    assert (first - second).abs().max() > 1e-9


def test_parts_keep_the_chosen_documents_in_order(monkeypatch):
    monkeypatch.setattr("pyopinion.ratings.documents.PART_TOKENS", 3)
    documents = documents_of([], [[1, 2], [3]], [[4] * 9], [[5]], [], [[6, 7]])
    parts = list(documents.parts(np.array([5, 0, 2, 1, 4])))
    assert len(parts) > 1
    assert np.concatenate([indices for indices, _ in parts]).tolist() == [5, 0, 2, 1, 4]
    assert np.concatenate([part.ids for _, part in parts]).tolist() == [6, 7, *[4] * 9, 1, 2, 3]


@pytest.mark.parametrize("copies", [1, 2000])  # either side of the switch to 64-bit keys
def test_ngrams_count_once_and_stay_in_their_document(copies):
    texts = [[[1, 2], [1, 2]], [], [[2]], [[2, 1]]]
    buckets, edges = buckets_of(documents_of(*texts * copies), 20)
    repeated, empty, single, reverse = map(set, np.split(buckets, edges[1:-1])[-4:])
    assert np.diff(edges)[-4:].tolist() == [4, 0, 1, 3]
    assert empty < single < reverse < repeated


@pytest.mark.parametrize("name", ENCODERS)
def test_inference_in_pieces_equals_one_pass(name, monkeypatch):
    torch.manual_seed(0)
    encoder = ENCODERS[name](7, 5).double()
    monkeypatch.setattr(encoder, "_PIECE_TOKENS", 3)
    lengths = torch.tensor([1, 2, 40, 1, 1, 3, 9] * torch.get_num_threads())
    vectors, ids = torch.randn(11, 7).double(), torch.randint(11, (int(lengths.sum()),))
    whole = encoder(vectors, ids, lengths)
    with torch.no_grad():
        for table in (vectors, encoder.project(vectors)):
            torch.testing.assert_close(encoder(table, ids, lengths), whole)
