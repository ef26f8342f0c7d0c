"""What each sentence did to a rating: the difference that leaving it out makes."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pyopinion.ratings.documents import Documents
from pyopinion.text.ragged import ranges

# A longer document is explained a passage at a time, or the cost would be quadratic.
PASSAGE_SENTENCES = 40
_PASSAGES_AT_ONCE = 64


def sentence_effects(
    documents: Documents,
    probabilities_of: Callable[[Documents], NDArray[np.float64]],
    worth: NDArray[np.float64],
) -> NDArray[np.float64]:
    """For each sentence, `probabilities @ worth` with it, less the same without it.

    `worth` [documents, classes] is what each class counts for in each document.
    """
    counts = documents.sentence_counts
    passage_counts = -(-counts // PASSAGE_SENTENCES)
    owners = np.repeat(np.arange(len(counts)), passage_counts)
    order = ranges(np.zeros_like(counts), passage_counts)
    starts, ends = (
        documents.count_edges[owners] + (order + k) * counts[owners] // passage_counts[owners]
        for k in (0, 1)
    )
    effects = [np.zeros(0)]
    for first in range(0, len(owners), _PASSAGES_AT_ONCE):
        some = slice(first, first + _PASSAGES_AT_ONCE)
        sizes = ends[some] - starts[some]
        left_out = ranges(starts[some], sizes)
        passage = np.repeat(np.arange(len(sizes)), sizes)  # of each sentence
        kept = ranges(starts[some][passage], sizes[passage] - 1)
        kept += kept >= np.repeat(left_out, sizes[passage] - 1)
        whole = probabilities_of(documents.regroup(left_out, sizes))
        without = probabilities_of(documents.regroup(kept, sizes[passage] - 1))
        effects.append(((whole[passage] - without) * worth[owners[some][passage]]).sum(1))
    return np.concatenate(effects)
