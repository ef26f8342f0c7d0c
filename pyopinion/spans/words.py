"""What the tagger knows of a word on its own: a fixed vector, and features of its spelling."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np
import torch

from pyopinion.errors import FilePath, InputError
from pyopinion.text.vectors import vector_blocks
from pyopinion.text.vocabulary import UNKNOWN, Vocabulary

MAX_VECTORS = 1_000_000
_TYPICAL_NORM = 7.0  # the recipes' rates suit vectors of this length
_FREQUENT_WORDS = 10_000
_MIN_COUNT = 2  # rarer features stay unknown, so that training meets unknown ones too
_RUNS = re.compile(r"(.)\1+")


@dataclass(frozen=True)
class WordVectors:
    """A byte a value and a scale a word: a quarter of the size, within 0.4% of a word's peak."""

    vocabulary: Vocabulary
    values: torch.Tensor  # int8 [words, width]
    scales: torch.Tensor  # float32 [words]; 0 for the unknown word

    @classmethod
    def read(cls, path: FilePath, wanted: Container[str], first: int) -> "WordVectors":
        words: list[str] = []
        quantised, steps, norms = bytearray(), [], []
        for block in vector_blocks(path, wanted, first):
            matrix = torch.from_numpy(block.matrix)
            if len(words) < _FREQUENT_WORDS:
                norms.append(matrix[: _FREQUENT_WORDS - len(words)].double().norm(dim=1))
            words += block.words
            steps.append(matrix.abs().amax(dim=1).div_(127).clamp_(min=1e-30))
            quantised += (matrix / steps[-1][:, None]).round_().to(torch.int8).numpy().data
        if not words:
            raise InputError("none of the words that are kept has a vector", path)
        vocabulary = Vocabulary()
        rows = torch.from_numpy(vocabulary.add_rows(words).clip(0))
        values = (
            torch.frombuffer(quantised, dtype=torch.int8).view(len(words), -1).index_select(0, rows)
        )
        scales = torch.cat(steps)[rows]
        scales[UNKNOWN] = 0
        if (lengths := torch.cat(norms)).any():
            scales *= _TYPICAL_NORM / lengths[lengths > 0].median()
        return cls(vocabulary, values, scales)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def rows(self, ids: torch.Tensor) -> torch.Tensor:
        return self.values.index_select(0, ids).float().mul_(self.scales[ids, None])


class Spellings:
    """Numbers the features that training saw, from 1. Saved models depend on `_features`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._numbers = {name: number for number, name in enumerate(names, 1)}

    @classmethod
    def learn(cls, forms: Sequence[str], counts: Sequence[int]) -> "Spellings":
        totals: Counter[str] = Counter()
        for form, count in zip(forms, counts, strict=True):
            for name in _features(form):
                totals[name] += count
        return cls([name for name, total in totals.items() if total >= _MIN_COUNT])

    def encode(self, forms: Sequence[str]) -> torch.Tensor:
        """[forms, features]; 0 stands for an unknown feature."""
        names = chain.from_iterable(map(_features, forms))
        numbers = np.fromiter(map(self._numbers.get, names, repeat(0)), np.int64)
        return torch.from_numpy(numbers.reshape(len(forms), -1))


def _features(form: str) -> tuple[str, ...]:
    word = form.lower()
    if form.isalpha():
        shape = "x" if form == word else "X" if form.isupper() else "Xx"
    else:
        kinds = ("0" if c.isdigit() else "x" if c.isalpha() else c for c in form[:20])
        shape = _RUNS.sub(r"\1", "".join(kinds))
    return (
        "w" + word,
        "c" + shape,
        "3" + word[:3],
        "5" + word[:5],
        "a" + word[-2:],
        "b" + word[-3:],
        "d" + word[-4:],
    )
