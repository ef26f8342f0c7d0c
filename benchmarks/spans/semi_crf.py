"""The paper's semi-Markov CRF, which scores each candidate expression as a whole.

A segment has the linear CRF's features of its first token, of its last, and summed and averaged
over all; its length; its words and its parts of speech as one string each; and whether it follows
another. Theirs takes its candidates, and some features, from parse trees. Here every run of up to
LONGEST tokens is a candidate.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from baseline import LABELS, Baseline, Marginals
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from xxhash import xxh3_64_intdigest

from pyopinion.spans import Sentence
from pyopinion.spans.decoding import BEGIN, INSIDE, OUTSIDE, Floats
from pyopinion.text.ragged import Integers
from pyopinion.training.descent import minimise
from pyopinion.training.job import Objective
from pyopinion.training.optimiser import Optimisation

LONGEST = 16  # tokens; a longer expression is learned in pieces
LONGEST_STRING = 5  # longer ones hardly ever recur
HASHED = 2**21  # rows for each kind of feature
BATCH = 64
TRAINING = Optimisation(epochs=6, rate=0.01, anneal=1.0)  # the best of seven trials on dev
_IMPOSSIBLE = -1e4


class Encoded(NamedTuple):
    """A sentence or, with a leading dimension and padding, a batch."""

    features: Tensor  # [tokens, features]
    strings: Tensor  # [tokens, LONGEST_STRING, 2], of the segments that start at each
    vectors: Tensor  # [tokens, width]
    real: Tensor  # [tokens]

    @classmethod
    def batch(cls, sentences: Sequence["Encoded"]) -> "Encoded":
        return cls(*(pad_sequence(list(parts), True) for parts in zip(*sentences, strict=True)))


class Segments(torch.nn.Module):
    """Scores are against tokens outside any expression, which score zero."""

    def __init__(self, width: int) -> None:
        super().__init__()
        roles = 4 * len(LABELS)  # first, last, summed, averaged
        self.features = torch.nn.EmbeddingBag(HASHED, roles, mode="sum", sparse=True)
        self.strings = torch.nn.EmbeddingBag(HASHED, len(LABELS), mode="sum", sparse=True)
        for table in (self.features, self.strings):
            torch.nn.init.zeros_(table.weight)
        self.vectors = torch.nn.Parameter(torch.zeros(width, roles))
        self.lengths = torch.nn.Parameter(-2 - torch.arange(LONGEST).repeat(len(LABELS), 1) / 2)
        self.adjacent = torch.nn.Parameter(torch.zeros(len(LABELS)))

    def forward(self, batch: Encoded) -> Tensor:
        """[sentences, first token, labels, length - 1]"""
        size = batch.real.shape
        tokens = self.features(batch.features.flatten(0, 1)).unflatten(0, size)
        tokens = (tokens + batch.vectors @ self.vectors).unflatten(2, (4, -1))
        first, last, summed, averaged = _windows(tokens).unbind(2)
        scores = first[..., :1] + last + summed.cumsum(3) + self.lengths
        scores = scores + averaged.cumsum(3) / torch.arange(1, LONGEST + 1)
        strings = self.strings(batch.strings.flatten(0, 2)).view(*size, LONGEST_STRING, -1)
        scores = scores + pad(strings.mT, (0, LONGEST - LONGEST_STRING))
        return scores.masked_fill(~_windows(batch.real)[:, :, None], _IMPOSSIBLE)

    def log_partition(self, scores: Tensor) -> Tensor:
        """Summed over sentences and labels. Padding can only be outside, which adds nothing."""
        # By length - 1: the paths whose last segment is still open, and ends that many tokens on.
        pending = torch.full_like(scores[:, 0], _IMPOSSIBLE)
        outside, ended = torch.zeros_like(pending[..., 0]), pending[..., 0]
        for starting in scores.unbind(1):
            before = torch.logaddexp(outside, ended + self.adjacent)
            pending = torch.logaddexp(pending, before[..., None] + starting)
            outside, ended = torch.logaddexp(outside, ended), pending[..., 0]
            pending = pad(pending, (-1, 1), value=_IMPOSSIBLE)
        return torch.logaddexp(outside, ended).sum()

    def marginals(self, batch: Encoded) -> Tensor:
        """[sentences, tokens, labels, O B I]"""
        scores = self(batch).detach().requires_grad_()
        (segments,) = torch.autograd.grad(self.log_partition(scores), scores)
        longer = segments.flip(3).cumsum(3).flip(3)
        inside = sum(longer[..., past].roll(past, 1) for past in range(1, LONGEST))
        return torch.stack([1 - longer[..., 0] - inside, longer[..., 0], inside], 3)


class Likelihood(Objective):
    network: Segments

    def __init__(self, sentences: list[Encoded], tags: Integers) -> None:
        self.network, self.sentences = Segments(sentences[0].vectors.shape[1]), sentences
        self.lengths = np.array([len(sentence.real) for sentence in sentences])
        self.gold = list(map(_gold, np.split(tags, self.lengths.cumsum()[:-1], axis=1)))

    def batches(self, random: np.random.Generator) -> list[Integers]:
        batches = _of_like_length(self.lengths + 4 * random.random(len(self.lengths)))
        return [batches[index] for index in random.permutation(len(batches))]

    def loss(self, examples: Integers) -> Tensor:
        scores = self.network(Encoded.batch([self.sentences[index] for index in examples]))
        chosen = pad_sequence([self.gold[index][0] for index in examples], True)
        adjacent = sum(self.gold[index][1] for index in examples) * self.network.adjacent
        return self.network.log_partition(scores) - (scores * chosen).sum() - adjacent.sum()


class SemiCrf(Baseline):
    def fit(self, sentences: list[Sentence], tags: Integers) -> Marginals:
        likelihood = Likelihood(list(map(self._encoded, sentences)), tags)
        minimise(likelihood, TRAINING, seed=0)

        def marginals(sentences: list[Sentence]) -> Floats:
            lengths, found = np.array([len(s.tokens) for s in sentences]), {}
            for chosen in _of_like_length(lengths):
                batch = Encoded.batch([self._encoded(sentences[index]) for index in chosen])
                found |= dict(zip(chosen, likelihood.network.marginals(batch), strict=True))
            rows = [found[index][:length] for index, length in enumerate(lengths)]
            return torch.cat(rows).permute(1, 2, 0).numpy()

        return marginals

    @cache  # noqa: B019  (the folds share most sentences)
    def _encoded(self, sentence: Sentence) -> Encoded:
        count, columns = len(sentence.tokens), self.columns(sentence).values()
        strings = [
            [
                [_row(f"{length} {' '.join(column[first : first + length])}") for column in columns]
                for length in range(1, LONGEST_STRING + 1)
            ]
            for first in range(count)
        ]
        features = [list(map(_row, names)) for names in self.features(sentence)]
        real = torch.ones(count, dtype=torch.bool)
        return Encoded(
            torch.tensor(features), torch.tensor(strings), self.word_rows(sentence), real
        )


def _row(name: str) -> int:
    return xxh3_64_intdigest(name.encode()) % HASHED


def _windows(tokens: Tensor) -> Tensor:
    """Adds a last dimension: each token, and the LONGEST - 1 after it."""
    padding = tokens.new_zeros(len(tokens), LONGEST - 1, *tokens.shape[2:])
    return torch.cat([tokens, padding], 1).unfold(1, LONGEST, 1)


def _of_like_length(lengths: np.ndarray) -> list[Integers]:
    return np.array_split(lengths.argsort(), -(-len(lengths) // BATCH))


def _gold(tags: Integers) -> tuple[Tensor, Tensor]:
    """A sentence's segments, marked among all scores, and how many of each label's follow one."""
    chosen, adjacent = np.zeros((tags.shape[1], len(tags), LONGEST), bool), np.zeros(len(tags))
    for label, own in enumerate(tags.tolist()):
        length = 0
        for place, tag in enumerate([*own, OUTSIDE]):
            if length and (tag != INSIDE or length == LONGEST):
                chosen[place - length, label, length - 1] = True
                adjacent[label] += tag != OUTSIDE
                length = 0
            length += tag in (BEGIN, INSIDE)
    return torch.from_numpy(chosen), torch.from_numpy(adjacent).float()
