"""Indexing runs that are laid end to end: tokens in sentences, sentences in documents."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def edges(lengths: Integers) -> Integers:
    """Where each run starts, and then where the last one ends."""
    return np.concatenate([[0], lengths.cumsum()])


def ranges(starts: Integers, lengths: Integers) -> Integers:
    """`arange(start, start + length)` for each pair, joined."""
    return np.arange(lengths.sum()) + np.repeat(starts - edges(lengths)[:-1], lengths)


def cuts(run_edges: Integers, size: int) -> list[tuple[int, int]]:
    """Split runs into consecutive (first, past the last) groups of about `size` items."""
    firsts = np.searchsorted(run_edges, np.arange(size, run_edges[-1], size))
    return list(pairwise(sorted({0, *firsts.tolist(), len(run_edges) - 1})))
