"""Documents as word ids, ragged at both levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pyopinion.text.encoder import Words
from pyopinion.text.ragged import Integers, cuts, edges, ranges
from pyopinion.text.tokens import Tokens

PART_TOKENS = 100_000
PASSAGE_TOKENS = 50_000  # the network reads no more at once, which bounds its memory


@dataclass(frozen=True)
class Features:
    """A pretrained encoder's vectors, as rows of a table that may lie on disk."""

    table: NDArray[np.float16]  # [rows, width]
    sentences: Integers  # [sentences]
    blanks: Integers  # [documents, blanks], of the cloze that follows each document

    @classmethod
    def of(cls, table: NDArray[np.float16], sentence_counts: Integers, blanks: int) -> Features:
        """In `table`, each document's sentences are followed by its blanks."""
        starts = edges(sentence_counts + blanks)[:-1]
        ends = starts + sentence_counts
        return cls(table, ranges(starts, sentence_counts), ends[:, None] + np.arange(blanks))

    def select(self, sentences: Integers | slice, documents: Integers) -> Features:
        return Features(self.table, self.sentences[sentences], self.blanks[documents])


@dataclass(frozen=True)
class Documents:
    """Sentences laid end to end, on the host. A document may be empty; a sentence may not."""

    ids: NDArray[np.int32]  # [tokens]
    sentence_lengths: Integers  # [sentences]
    sentence_counts: Integers  # [documents]
    features: Features | None = None

    def __len__(self) -> int:
        return len(self.sentence_counts)

    @cached_property
    def sentence_edges(self) -> Integers:
        """Each sentence's place in `ids`."""
        return edges(self.sentence_lengths)

    @cached_property
    def count_edges(self) -> Integers:
        """Each document's place in `sentence_lengths`."""
        return edges(self.sentence_counts)

    @cached_property
    def token_edges(self) -> Integers:
        """Each document's place in `ids`."""
        return self.sentence_edges[self.count_edges]

    @cached_property
    def token_counts(self) -> Integers:
        return np.diff(self.token_edges)

    def select(self, documents: Integers) -> Documents:
        counts = self.sentence_counts[documents]
        sentences = ranges(self.count_edges[documents], counts)
        tokens = ranges(self.token_edges[documents], self.token_counts[documents])
        features = self.features and self.features.select(sentences, documents)
        return Documents(self.ids[tokens], self.sentence_lengths[sentences], counts, features)

    def sentences(self) -> Documents:
        """Each sentence as a document."""
        return Documents(self.ids, self.sentence_lengths, np.ones_like(self.sentence_lengths))

    def passages(self) -> tuple[Documents, Integers]:
        """The text with long documents cut evenly between sentences, and into how many each."""
        pieces = np.maximum(-(-self.token_counts // PASSAGE_TOKENS), 1)
        if (pieces == 1).all():
            return self, pieces
        owners = np.repeat(np.arange(len(self)), pieces)
        offsets = (
            ranges(np.zeros_like(pieces), pieces) * self.token_counts[owners] // pieces[owners]
        )
        firsts = np.searchsorted(self.sentence_edges, self.token_edges[owners] + offsets)
        counts = np.diff(firsts, append=len(self.sentence_lengths))
        features = self.features and self.features.select(slice(None), owners)
        return replace(self, sentence_counts=counts, features=features), pieces

    def parts(self, chosen: Integers | None = None) -> Iterator[tuple[Integers, Documents]]:
        """The chosen documents (default: all) in order, a bounded number of tokens at a time."""
        if chosen is None:
            chosen = np.arange(len(self))
        for first, last in cuts(edges(self.token_counts[chosen]), PART_TOKENS):
            indices = chosen[first:last]
            whole = len(indices) == len(self) and bool((np.diff(indices) == 1).all())
            yield indices, self if whole else self.select(indices)


def quoted(texts: list[str], tokens: Tokens) -> Iterator[Words]:
    """Each text's sentences, as written."""
    for text, places in zip(texts, tokens.sentences(), strict=True):
        yield tuple(text[start:end] for start, end in places)
