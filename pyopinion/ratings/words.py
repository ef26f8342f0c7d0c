"""Which words a model knows, and their first vectors."""

import numpy as np
import torch
from numpy.typing import NDArray

from pyopinion.errors import FilePath
from pyopinion.ratings.documents import Documents
from pyopinion.text.ragged import Integers
from pyopinion.text.vectors import read_vectors
from pyopinion.text.vocabulary import UNKNOWN, Vocabulary

MAX_TRAINING_WORDS = 100_000
COMMON_VECTOR_WORDS = 60_000  # of a vector file, kept even if training never meets them
SMALL_CORPUS = 50_000  # tokens; below this even words seen once are worth keeping
_TYPICAL_VALUE = 0.4  # the root mean square of a token's vector, whatever its source


def count_words(documents: Documents, chosen: Integers, size: int) -> Integers:
    counts = np.zeros(size, np.int64)
    for _, part in documents.parts(chosen):
        counts += np.bincount(part.ids, minlength=size)
    return counts


def frequent_words(seen: Vocabulary, counts: Integers) -> Vocabulary:
    """Most frequent first, so that the busy rows of every word table lie together."""
    order = np.argsort(-counts, kind="stable")[:MAX_TRAINING_WORDS]
    least = 1 if counts.sum() < SMALL_CORPUS else 2
    words = seen.words()
    return Vocabulary(words[index] for index in order[counts[order] >= least])


def renumber(documents: Documents, new_ids: NDArray[np.int32]) -> None:
    """Replace the ids in place, since they are most of a run's memory."""
    for block in np.array_split(documents.ids, 1 + len(documents.ids) // 1_000_000):
        block[:] = new_ids[block]


def file_vectors(path: FilePath, vocabulary: Vocabulary, seen: Vocabulary) -> NDArray[np.float32]:
    """Add the file's common and `seen` words to the vocabulary, and return a row for every id.

    The model reads lower case, so a word's lower-case vector wins over its other forms'.
    """
    words = seen.words()
    vectors = read_vectors(path, {*words, *map(str.capitalize, words)}, COMMON_VECTOR_WORDS)
    rows = vocabulary.add_rows(vectors.words, lowercase=True)
    matrix = np.zeros((len(rows), vectors.matrix.shape[1]), np.float32)
    matrix[rows >= 0] = vectors.matrix[rows[rows >= 0]]
    return matrix


def standardised(matrix: NDArray[np.float32], counts: Integers) -> torch.Tensor:
    """Centre and scale the vectors over the training tokens, so that one recipe suits any source.

    Words without a vector stay at zero, the mean.
    """
    matrix[UNKNOWN] = 0
    known = matrix.any(axis=1)
    weights = ((counts + 1e-6) * known).astype(np.float32)
    weights /= max(float(weights.sum()), 1e-30)
    matrix -= np.outer(known, weights @ matrix)
    spread = np.sqrt(weights @ np.square(matrix).mean(axis=1))
    return torch.from_numpy(matrix * np.float32(_TYPICAL_VALUE / (spread or 1)))
