"""Documents as word ids, ragged at both levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pyopinion.text.ragged import Integers, cuts, edges, ranges

PART_TOKENS = 200_000


@dataclass(frozen=True)
class Documents:
    """Sentences laid end to end, on the host. A document may be empty; a sentence may not."""

    ids: NDArray[np.int32]  # [tokens]
    sentence_lengths: Integers  # [sentences]
    sentence_counts: Integers  # [documents]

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

    def select(self, documents: Integers) -> Documents:
        counts = self.sentence_counts[documents]
        return self.regroup(ranges(self.count_edges[documents], counts), counts)

    def regroup(self, sentences: Integers, counts: Integers) -> Documents:
        """New documents made of these sentences, `counts` of them in each."""
        lengths = self.sentence_lengths[sentences]
        return Documents(self.ids[ranges(self.sentence_edges[sentences], lengths)], lengths, counts)

    def parts(self, chosen: Integers | None = None) -> Iterator[tuple[Integers, Documents]]:
        """The chosen documents (default: all) in order, a bounded number of tokens at a time."""
        if chosen is None:
            chosen = np.arange(len(self))
        for first, last in cuts(edges(np.diff(self.token_edges)[chosen]), PART_TOKENS):
            indices = chosen[first:last]
            whole = len(indices) == len(self) and bool((np.diff(indices) == 1).all())
            yield indices, self if whole else self.select(indices)
