"""Finding aspects in English reviews: the X of "the X is"."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from pyopinion.summary import english
from pyopinion.text.tokens import tokenize
from pyopinion.text.vocabulary import Vocabulary

_LEAST_COUNT = 2
_LEAST_SHARE = 0.025  # of a word's uses that fit the pattern: "look" is mostly a verb
_MOST_POINTED_AT = 0.6  # "this X" to "the X": "this dress" is the product, and no part of it


class Words:
    """Some texts in lower case, with a vocabulary of their own."""

    def __init__(self, texts: list[str]) -> None:
        vocabulary = Vocabulary()
        self.tokens = tokenize(texts, vocabulary, grow=True, lowercase=True)
        self.forms = vocabulary.words()

    def among(self, words: frozenset[str], ahead: int = 0) -> NDArray[np.bool_]:
        """For each token, whether the one so many places ahead is one of these."""
        chosen = np.array([form in words for form in self.forms])
        return np.roll(chosen[self.tokens.ids], -ahead)


class AspectFinder:
    def __init__(self) -> None:
        self.uses: Counter[str] = Counter()  # by stem, as the next two
        self.definite: Counter[str] = Counter()
        self.pointed_at: Counter[str] = Counter()
        self.subjects: Counter[tuple[str, ...]] = Counter()  # of one or two stems
        self.names: dict[tuple[str, ...], str] = {}

    def observe(self, texts: list[str]) -> None:
        words = Words(texts)
        ids, stems = words.tokens.ids, list(map(english.stem, words.forms))
        definite = words.among(english.DEFINITE, -1)
        pointed_at = words.among(english.DEMONSTRATIVES, -1)
        for counts, own in (
            (self.uses, ids),
            (self.definite, ids[definite]),
            (self.pointed_at, ids[pointed_at]),
        ):
            for stem, count in zip(stems, np.bincount(own).tolist(), strict=False):
                counts[stem] += count
        for size in (1, 2):
            for first in np.flatnonzero(definite & words.among(english.LINKING_VERBS, size)):
                phrase = [words.forms[index] for index in ids[first : first + size]]
                if all(map(_may_name, phrase)):
                    key = tuple(map(english.stem, phrase))
                    self.subjects[key] += 1
                    self.names.setdefault(key, " ".join(phrase))

    def best(self, count: int) -> list[str]:
        found: dict[str, str] = {}  # by the last word's stem: "battery life" stands for "life"
        for key, times in self.subjects.most_common():
            head = key[-1]
            is_noun = times >= max(_LEAST_COUNT, _LEAST_SHARE * self.uses[head])
            if is_noun and self.pointed_at[head] <= _MOST_POINTED_AT * self.definite[key[0]]:
                found.setdefault(head, self.names[key])
        return list(found.values())[:count]


def _may_name(word: str) -> bool:
    return len(word) > 2 and word.replace("-", "").isalpha() and word not in english.VAGUE
