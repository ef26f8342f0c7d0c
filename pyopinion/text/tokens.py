"""Raw text to sentences of word ids, with character offsets."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyopinion import _text
from pyopinion.text.vocabulary import Vocabulary


class Tokens(NamedTuple):
    """The tokens of several texts, laid end to end. Token k is `its_text[starts[k]:ends[k]]`."""

    ids: NDArray[np.int32]  # [tokens]
    starts: NDArray[np.int32]  # [tokens]
    ends: NDArray[np.int32]  # [tokens]
    sentence_lengths: NDArray[np.int64]  # [sentences] tokens in each, never 0
    sentence_counts: NDArray[np.int64]  # [texts] sentences in each, 0 for a blank text


def tokenize(
    texts: Iterable[str],
    vocabulary: Vocabulary,
    *,
    grow: bool = False,
    lowercase: bool = False,
    split_contractions: bool = True,
    split_hyphens: bool = False,
) -> Tokens:
    """Split texts into sentences and Penn-Treebank-like tokens.

    Ids are those of `vocabulary.lookup`, or with `grow` those of `vocabulary.add`, to which
    `lowercase` is passed. Growing an empty vocabulary collects the batch's distinct words.
    The `split_` options choose between "was n't" and "wasn't", "well - known" and "well-known".
    """
    return Tokens(
        *_text.tokenize(
            texts, vocabulary.native, grow, lowercase, split_contractions, split_hyphens
        )
    )
