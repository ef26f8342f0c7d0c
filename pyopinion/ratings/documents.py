"""Documents as word ids, ragged at both levels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pyopinion.text.tokens import tokenize
from pyopinion.text.vocabulary import Vocabulary

Counts = NDArray[np.int64]

PART_TOKENS = 200_000


def edges(lengths: Counts) -> Counts:
    """Where each of several runs laid end to end starts, and then where the last one ends."""
    return np.concatenate([[0], lengths.cumsum()])


def ranges(starts: Counts, lengths: Counts) -> Counts:
    """`arange(start, start + length)` for each pair, joined."""
    return np.arange(lengths.sum()) + np.repeat(starts - edges(lengths)[:-1], lengths)


def cuts(run_edges: Counts, size: int) -> list[tuple[int, int]]:
    """Split runs into consecutive (first, past the last) groups of about `size` items."""
    firsts = np.searchsorted(run_edges, np.arange(size, run_edges[-1], size))
    return list(pairwise(sorted({0, *firsts.tolist(), len(run_edges) - 1})))


@dataclass(frozen=True)
class Documents:
    """Sentences laid end to end, on the host. A document may be empty; a sentence may not."""

    ids: NDArray[np.int32]  # [tokens]
    sentence_lengths: Counts  # [sentences]
    sentence_counts: Counts  # [documents]

    @classmethod
    def from_texts(cls, texts: Iterable[str], vocabulary: Vocabulary) -> Documents:
        tokens = tokenize(texts, vocabulary)
        return cls(tokens.ids, tokens.sentence_lengths, tokens.sentence_counts)

    def __len__(self) -> int:
        return len(self.sentence_counts)

    @cached_property
    def sentence_edges(self) -> Counts:
        """Each sentence's place in `ids`."""
        return edges(self.sentence_lengths)

    @cached_property
    def count_edges(self) -> Counts:
        """Each document's place in `sentence_lengths`."""
        return edges(self.sentence_counts)

    @cached_property
    def token_edges(self) -> Counts:
        """Each document's place in `ids`."""
        return self.sentence_edges[self.count_edges]

    def select(self, documents: Counts) -> Documents:
        counts = self.sentence_counts[documents]
        return self.regroup(ranges(self.count_edges[documents], counts), counts)

    def regroup(self, sentences: Counts, counts: Counts) -> Documents:
        """New documents made of these sentences, `counts` of them in each."""
        lengths = self.sentence_lengths[sentences]
        return Documents(self.ids[ranges(self.sentence_edges[sentences], lengths)], lengths, counts)

    def parts(self, chosen: Counts | None = None) -> Iterator[tuple[Counts, Documents]]:
        """The chosen documents (default: all) in order, a bounded number of tokens at a time."""
        if chosen is None:
            chosen = np.arange(len(self))
        for first, last in cuts(edges(np.diff(self.token_edges)[chosen]), PART_TOKENS):
            indices = chosen[first:last]
            whole = len(indices) == len(self) and bool((np.diff(indices) == 1).all())
            yield indices, self if whole else self.select(indices)
