"""Words and their ids."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from pyopinion import _text

UNKNOWN = 0


class Vocabulary:
    """Numbers words from 1 in the order they are added. `UNKNOWN` stands for every other word.

    Spellings of one token share an id: -LRB- and "(", every style of quote, dash and ellipsis,
    n't with either apostrophe, and accents joined to their letters or not. So corpora, vector
    files and raw text agree.
    """

    def __init__(self, words: Iterable[str] = ()) -> None:
        self.native = _text.Vocabulary()
        self.add(words)

    def __len__(self) -> int:
        """The number of ids, `UNKNOWN` included."""
        return len(self.native)

    def add(self, words: Iterable[str], *, lowercase: bool = False) -> NDArray[np.int32]:
        """Return the id of each word, giving new words new ids."""
        return self.native.add(words, lowercase)

    def lookup(self, words: Iterable[str]) -> NDArray[np.int32]:
        """Return the id of each word as written, else in lower case, else capitalised, else 0."""
        return self.native.lookup(words)

    def words(self) -> list[str]:
        """Return the canonical spelling of each id. The first, for `UNKNOWN`, is empty."""
        return self.native.words()

    def to_tensor(self) -> torch.Tensor:
        """Return uint8 for a model file: each word in UTF-8, followed by the byte 0xFF."""
        return torch.frombuffer(bytearray(self.native.to_bytes()), dtype=torch.uint8)

    @classmethod
    def from_tensor(cls, saved: torch.Tensor) -> Vocabulary:
        """Reverse `to_tensor`. Raises ValueError on anything else."""
        vocabulary = cls()
        vocabulary.native = _text.Vocabulary(saved.cpu().numpy().tobytes())
        return vocabulary

    def add_rows(self, words: list[str], *, lowercase: bool = False) -> NDArray[np.int64]:
        """Add the words of a vector file, and return each id's row in that file, or -1.

        Of spellings that share an id, such as ` and ', the canonical one wins, else the first.
        """
        ids = self.add(words, lowercase=lowercase)
        canonical = self.words()
        respelled = [canonical[i] != word for i, word in zip(ids.tolist(), words, strict=True)]
        order = np.argsort(respelled, kind="stable")
        distinct, places = np.unique(ids[order], return_index=True)
        rows = np.full(len(self), -1, np.int64)
        rows[distinct] = order[places]
        return rows
