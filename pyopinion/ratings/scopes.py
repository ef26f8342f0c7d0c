"""English negation and concession, which few corpora are large enough to teach.

A word that is negated, or conceded before a "but", gets an id of its own, and starts out meaning
its plain form times a factor. Saved models depend on these rules.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pyopinion.ratings.documents import Documents
from pyopinion.text.ragged import Integers, ranges
from pyopinion.text.vocabulary import UNKNOWN, Vocabulary

_FACTORS = -0.7, 0.4  # for a negated word, and for a conceded one
_MOST_WORDS = 4096  # the commonest; each costs two more rows in the word table
_REACH = 5  # tokens after a negator
_ENGLISH_SHARE = 0.001  # of tokens that are "not" or "n't"; English reviews have ten times that
_NEGATOR, _STOP, _BUT = 1, 2, 3
_ROLES = {
    _NEGATOR: "not n't no never nothing nobody none without hardly cannot neither nor",
    _STOP: ", . ; : ! ? ( ) - -- ... and because though although only more",
    _BUT: "but",
}


def is_english(vocabulary: Vocabulary, counts: Integers) -> bool:
    ids = vocabulary.lookup(["not", "n't"])
    return bool(counts[ids[ids != UNKNOWN]].sum() >= _ENGLISH_SHARE * counts.sum())


class Scopes:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.size = len(vocabulary)
        self.words = min(self.size, _MOST_WORDS)
        self._roles = np.zeros(self.size, np.int8)
        for role, words in _ROLES.items():
            self._roles[vocabulary.lookup(words.split())] = role
        self._roles[UNKNOWN] = 0

    def extended(self, vectors: Tensor) -> Tensor:
        """With a row for every marked id."""
        return torch.cat([vectors, *(factor * vectors[: self.words] for factor in _FACTORS)])

    def plain(self, marked: NDArray[np.int32]) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """The words of these marked ids, and their factors."""
        kinds, ids = np.divmod(marked - self.size, self.words)
        return ids, np.array(_FACTORS, np.float32)[kinds]

    def mark(self, documents: Documents) -> Documents:
        ids, bounds = documents.ids, documents.sentence_edges
        places = np.flatnonzero(self._roles.take(ids) != 0)
        roles = self._roles.take(ids[places])
        marked = ids.copy()

        buts = places[roles == _BUT]
        starts = bounds[np.searchsorted(bounds, buts, "right") - 1]
        starts[1:] = np.maximum(starts[1:], buts[:-1] + 1)
        self._shift(marked, ids, ranges(starts, buts - starts), 1)

        # A negator reaches to the next word with a role. If that is a negator, the two cancel.
        own = np.flatnonzero(roles == _NEGATOR)
        firsts = places[own] + 1
        limits = np.minimum(firsts + _REACH, bounds[np.searchsorted(bounds, firsts)])
        ends = np.minimum(limits, np.append(places, len(ids))[own + 1])
        follows = np.zeros(len(own), bool)
        follows[1:] = (own[1:] == own[:-1] + 1) & (firsts[1:] <= limits[:-1])
        order = np.arange(len(own))
        odd = (order - np.maximum.accumulate(np.where(follows, 0, order))) % 2 == 0
        self._shift(marked, ids, ranges(firsts[odd], (ends - firsts)[odd]), 0)
        return replace(documents, ids=marked)

    def _shift(
        self, marked: NDArray[np.int32], ids: NDArray[np.int32], places: Integers, kind: int
    ) -> None:
        places = places[ids[places] < self.words]
        marked[places] = ids[places] + (self.size + kind * self.words)


def marked(documents: Documents, scopes: Scopes | None) -> Documents:
    return scopes.mark(documents) if scopes else documents
