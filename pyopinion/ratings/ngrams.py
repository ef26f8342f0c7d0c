"""Sparse evidence: a linear model of the words and word pairs that a document contains."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pyopinion.ratings.documents import Documents
from pyopinion.ratings.scopes import Scopes, marked
from pyopinion.text.ragged import Integers
from pyopinion.training.devices import upload

_MAX_BITS = 20
_MAX_CELLS = 2**24  # buckets times classes
_PSEUDO_DOCUMENTS = 10  # how far a rare n-gram's class shares are drawn towards the corpus's


def bits_for(tokens: int, classes: int) -> int:
    """The log2 of the number of buckets that suits a corpus."""
    return min(tokens.bit_length() + 2, _MAX_BITS, (_MAX_CELLS // classes).bit_length() - 1)


def _mixed(keys: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Saved models depend on this hash."""
    keys = (keys + np.uint32(1)) * np.uint32(0x9E3779B1)
    return (keys ^ (keys >> 15)) * np.uint32(0x85EBCA6B)


def buckets_of(documents: Documents, bits: int) -> tuple[Integers, Integers]:
    """Each document's distinct buckets, laid end to end, and the edges of those runs."""
    ids = documents.ids.view(np.uint32)
    words = _mixed(ids)
    pairs = _mixed(np.roll(words, 1) + ids)
    token_counts = documents.token_counts
    firsts = documents.token_edges[:-1][token_counts > 0]
    pairs[firsts] = words[firsts]  # a first word has no pair, and the repeat is dropped below
    # Keys of 32 bits sort twice as fast.
    kind = np.uint32 if len(documents) < 1 << (32 - bits) else np.uint64
    starts = np.left_shift(np.arange(len(documents) + 1, dtype=kind), bits)
    keys = np.sort(
        np.repeat(starts[:-1], token_counts) | np.stack([words, pairs]) >> (32 - bits), None
    )
    distinct = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=distinct[1:])
    keys = keys.compress(distinct)
    return (keys & ((1 << bits) - 1)).astype(np.int64), np.searchsorted(keys, starts)


def class_basis(classes: int, ordered: bool) -> Tensor:
    """[classes - 1, classes]: cosines over the scale, slow ones first and, if `ordered`, largest.

    As their coefficients, the weights of neighbouring ratings share their evidence.
    """
    waves = np.arange(1, classes)[:, None]
    cosines = np.cos(np.pi * waves * (np.arange(classes) + 0.5) / classes)
    basis = cosines * np.sqrt(2 / classes) / (waves**0.75 if ordered else 1)
    return torch.tensor(basis, dtype=torch.float32)


class NgramModel(torch.nn.Module):
    """Logistic regression on hashed unigrams and bigrams, each counted once a document.

    With `scopes` it takes marked documents, and a marked word also counts as its plain form.
    """

    importance: Tensor
    basis: Tensor

    def __init__(
        self, bits: int, classes: int, ordered: bool, scopes: Scopes | None = None
    ) -> None:
        super().__init__()
        self.bits, self.scopes = bits, scopes
        self.register_buffer("basis", class_basis(classes, ordered))
        self.register_buffer("importance", torch.zeros(1 << bits))
        self.weight = torch.nn.Parameter(torch.zeros(1 << bits, classes - 1))

    def weigh(self, documents: Documents, chosen: Integers, targets: Integers) -> None:
        """Set each n-gram's importance from its rarity, and from how much it says of the class."""
        classes = self.basis.shape[1]
        counts = np.zeros((1 << self.bits, classes), np.float32)
        for indices, part in documents.parts(chosen):
            buckets, edges = buckets_of(marked(part, self.scopes), self.bits)
            cells = buckets * classes + np.repeat(targets[indices], np.diff(edges))
            np.add.at(counts.reshape(-1), cells, np.float32(1))
        frequency = counts.sum(1)
        repeated = np.flatnonzero(frequency > 1)
        overall = (counts.sum(0, np.float64) + 1) / (counts.sum(dtype=np.float64) + classes)
        shares = counts[repeated] + _PSEUDO_DOCUMENTS * overall
        shares /= shares.sum(1, keepdims=True)
        information = (shares * np.log(shares / overall)).sum(1).clip(0)
        rarity = 1 + np.log((1 + len(chosen)) / (1 + frequency[repeated]))
        importance = torch.from_numpy(rarity * information**0.25).to(self.importance)
        self.importance[torch.from_numpy(repeated)] = importance

    def forward(self, documents: Documents) -> Tensor:
        """Logits [documents, classes], to be added to the classes' log shares."""
        sums, squares = self._summed(*buckets_of(documents, self.bits))
        if self.scopes:
            places = np.flatnonzero(documents.ids >= self.scopes.size)
            ids, factors = self.scopes.plain(documents.ids[places])
            buckets = (_mixed(ids.view(np.uint32)) >> (32 - self.bits)).astype(np.int64)
            more = self._summed(buckets, np.searchsorted(places, documents.token_edges), factors)
            sums, squares = sums + more[0], squares + more[1]
        return sums / squares.sqrt().clamp(min=1e-12)[:, None] @ self.basis

    def _summed(
        self, buckets: Integers, edges: Integers, factors: NDArray[np.float32] | None = None
    ) -> tuple[Tensor, Tensor]:
        """For each document, its buckets' weights by their values, and the values' squares."""
        rows, bounds = (upload(array, self.weight.device) for array in (buckets, edges))
        values = self.importance.index_select(0, rows)
        if factors is not None:
            values *= upload(factors, values.device)
        sums = functional.embedding_bag(
            rows, self.weight, bounds[:-1], mode="sum", sparse=True, per_sample_weights=values
        )
        return sums, torch.segment_reduce(values.square(), "sum", offsets=bounds)
