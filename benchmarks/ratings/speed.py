"""Prediction beside fastText, and an LSTM-GRNN epoch beside plain torch.

Run accuracy.py with --only fasttext conv/bi-gated-mean default first: it saves the models.
"""

import re
import time
from collections.abc import Callable
from typing import Any

import fasttext
import numpy as np
import torch
from data import Data, parser_for
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import rnn

import pyopinion
from pyopinion.ratings import Documents, RatingNetwork
from pyopinion.ratings.corpus import Corpus
from pyopinion.text.vocabulary import Vocabulary

TOKEN = re.compile(r"\w+(?=n't)|n't|'\w+|\w+(?:-\w+)*|[^\w\s]")


def best_seconds(runs: dict[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    times = dict.fromkeys(runs, np.inf)
    for _ in range(repeats):
        for name, run in runs.items():
            started = time.perf_counter()
            run()
            times[name] = min(times[name], time.perf_counter() - started)
    return times


def spaced(text: str) -> str:
    """The cheapest preparation that gives fastText about the tokens it was trained on."""
    text = text.lower().replace("<br />", " ").replace("\n", " ")
    for mark in '.,!?()";:':
        text = text.replace(mark, f" {mark} ")
    return text.replace("n't", " n't").replace("'s", " 's")


def prediction(data: Data) -> None:
    """One thread, since fastText's `predict` has no more."""
    torch.set_num_threads(1)
    texts = data.test.texts * max(1, 20_000 // len(data.test.texts))
    peer = fasttext.load_model(str(data.work / "fasttext.bin"))
    prepared = [spaced(text) for text in texts]
    runs = {
        "fastText, tokens by regex": lambda: peer.predict(
            [" ".join(TOKEN.findall(t.lower().replace("<br />", " "))) for t in texts]
        ),
        "fastText, tokens by str.replace": lambda: peer.predict([spaced(text) for text in texts]),
        "fastText, tokenising not counted": lambda: peer.predict(prepared),
    }
    for name in ("conv-grnn", "default"):
        model = pyopinion.load(data.work / f"{name}.model", "cpu")
        runs[name] = lambda model=model: model.predict(texts)
    for name, seconds in best_seconds(runs, 2).items():
        print(f"{name:34}{len(texts) / seconds:9,.0f} documents a second")


class PlainNetwork(torch.nn.Module):
    """The same LSTM-GRNN, with the same weights, on torch's own operations."""

    def __init__(self, fused: RatingNetwork, packed: bool) -> None:
        super().__init__()
        self.fused, self.packed = fused, packed
        self.lstm = torch.nn.LSTM(200, 50, batch_first=True)
        self.lstm.load_state_dict(fused.encoder.lstm.state_dict())

    def encode(self, documents: Documents) -> Tensor:
        lengths = torch.from_numpy(documents.sentence_lengths)
        ids = torch.zeros(len(lengths), int(lengths.max()), dtype=torch.int32)
        ids[torch.arange(ids.shape[1]) < lengths[:, None]] = torch.from_numpy(documents.ids)
        if self.packed:
            packed = rnn.pack_padded_sequence(ids, lengths, True, enforce_sorted=False)
            words = rnn.PackedSequence(
                functional.embedding(packed.data, self.fused.vectors), *packed[1:]
            )
            return self.lstm(words)[1][0][0]
        # Padded input reaches oneDNN, and groups of similar length keep the padding small.
        order, lasts = lengths.argsort(), []
        for group in order.chunk(4):
            words = functional.embedding(ids[group, : lengths[group[-1]]], self.fused.vectors)
            lasts.append(self.lstm(words)[0][torch.arange(len(group)), lengths[group] - 1])
        return torch.cat(lasts)[order.argsort()]

    def forward(self, documents: Documents) -> Tensor:
        counts = torch.from_numpy(documents.sentence_counts)
        steps = torch.arange(int(counts.max()))[:, None]
        starts, present = counts.cumsum(0) - counts, steps < counts
        rows = torch.stack([starts + steps, starts + counts - 1 - steps]) * present
        layer = self.fused.composer.layer
        w, v, b, c = (
            torch.stack([getattr(layer, f"{name}_l0"), getattr(layer, f"{name}_l0_reverse")])
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        inputs = self.encode(documents)[rows] @ w.mT[:, None] + (b + c)[:, None, None]
        states = [inputs.new_zeros(2, len(counts), 50)]
        for step in inputs.unbind(1):  # both directions at once
            i, f, g = torch.baddbmm(step, states[-1], v.mT).chunk(3, 2)
            states.append(torch.tanh(i.sigmoid() * g.tanh() + f.sigmoid() * states[-1]))
        means = (torch.stack(states[1:], 1) * present[:, :, None]).sum(1) / counts[:, None]
        return self.fused.head(torch.cat(means.unbind(), 1))


def training(data: Data, batch_size: int, documents: int) -> None:
    vocabulary = Vocabulary()
    corpus = Corpus.read(data.train.pairs, vocabulary, grow=True)
    chosen = np.random.default_rng(0).permutation(corpus.usable)[:documents]
    batches = np.array_split(chosen, len(chosen) // batch_size)
    fused = RatingNetwork(torch.randn(len(vocabulary), 200) * 0.4, len(corpus.labels), "lstm")
    networks = {
        "fused": fused,
        "torch, packed": PlainNetwork(fused, True),
        "torch, padded": PlainNetwork(fused, False),
    }
    for network in networks.values():
        sample = corpus.documents.select(batches[0])
        torch.testing.assert_close(network(sample), fused(sample), atol=1e-4, rtol=0)

    def epoch(network: torch.nn.Module) -> None:
        optimiser = torch.optim.SGD(network.parameters(), 0.03, fused=True)
        for batch in batches:
            logits = network(corpus.documents.select(batch))
            functional.cross_entropy(logits, torch.from_numpy(corpus.targets[batch])).backward()
            optimiser.step()
            optimiser.zero_grad()

    torch.optim.SGD(fused.parameters(), 0.03).step()  # the first step of all imports the compiler
    times = best_seconds({name: lambda n=n: epoch(n) for name, n in networks.items()}, 1)
    print(f"{len(chosen):,} documents, {batch_size} a batch, {torch.get_num_threads()} threads")
    for name, seconds in times.items():
        print(f"{name:15}{seconds:7.2f} s{seconds / times['fused']:6.1f} x")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("what", choices=["prediction", "training"])
    parser.add_argument("--batch-size", type=int, nargs="+", default=[32])
    parser.add_argument("--documents", type=int, default=10**9, help="time only part of an epoch")
    args = parser.parse_args()
    data = Data(args.corpus, args.work)
    if args.what == "prediction":
        prediction(data)
    else:
        for size in args.batch_size:
            training(data, size, args.documents)


if __name__ == "__main__":
    main()
