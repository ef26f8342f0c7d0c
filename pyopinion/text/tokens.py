"""Raw text to sentences of word ids, with character offsets."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyopinion import _text
from pyopinion.text.ragged import edges
from pyopinion.text.vocabulary import Vocabulary


class Tokens(NamedTuple):
    """The tokens of several texts, laid end to end. Token k is `its_text[starts[k]:ends[k]]`."""

    ids: NDArray[np.int32]  # [tokens]
    starts: NDArray[np.int32]  # [tokens]
    ends: NDArray[np.int32]  # [tokens]
    sentence_lengths: NDArray[np.int64]  # [sentences] tokens in each, never 0
    sentence_counts: NDArray[np.int64]  # [texts] sentences in each, 0 for a blank text

    def sentences(self) -> Iterator[list[tuple[int, int]]]:
        """For each text, where its sentences start and end."""
        bounds = edges(self.sentence_lengths)
        starts, ends = self.starts[bounds[:-1]].tolist(), self.ends[bounds[1:] - 1].tolist()
        places = zip(starts, ends, strict=True)
        return (list(islice(places, count)) for count in self.sentence_counts.tolist())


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
    options = (grow, lowercase, split_contractions, split_hyphens)
    return Tokens(*_text.tokenize(texts, vocabulary.native, *options))
