"""Spans as arrays over a corpus whose sentences are laid end to end."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyopinion.text.ragged import Integers as Integers


class SpanTable(NamedTuple):
    """One row a span. Positions count tokens from the corpus's start; `end` is exclusive."""

    start: Integers
    end: Integers
    label: Integers

    def of_label(self, label: int) -> "SpanTable":
        return self.where(self.label == label)

    def where(self, keep: NDArray[np.bool_] | Integers) -> "SpanTable":
        return SpanTable(self.start[keep], self.end[keep], self.label[keep])


def covered(spans: SpanTable, tokens: int) -> NDArray[np.bool_]:
    """For each token, whether it lies in any span."""
    size = tokens + 1
    change = np.bincount(spans.start, minlength=size) - np.bincount(spans.end, minlength=size)
    return np.cumsum(change[:tokens]) > 0
