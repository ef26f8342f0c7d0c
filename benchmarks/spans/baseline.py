"""What the paper's CRF baselines share: their features, and how they are tuned and scored.

Features are the words and parts of speech in a window of one token each way and, if given, the
word's own vector. The paper's opinion lexicon is not used.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from pyopinion.io.files import read_text
from pyopinion.spans import Scores, Sentence
from pyopinion.spans.decoding import Floats, Thresholds, decode, encode_tags
from pyopinion.spans.formats.mpqa import Mpqa
from pyopinion.spans.metrics import score_tables
from pyopinion.spans.tokenized import Style, flatten
from pyopinion.spans.words import WordVectors
from pyopinion.text.ragged import Integers

LABELS = ("DSE", "ESE")
THRESHOLDS = np.arange(0.1, 0.61, 0.025, dtype=np.float32)

Marginals = Callable[[list[Sentence]], Floats]  # [labels, O B I, tokens]


class Baseline(ABC):
    def __init__(self, folder: Path, vectors: WordVectors | None) -> None:
        self.corpus, self.vectors = Mpqa(folder), vectors
        parts = (row.split("\t")[1] for row in read_text(folder / "dse.txt").split("\n") if row)
        self.parts = {s: list(islice(parts, len(s.tokens))) for s in self.corpus.sentences}

    @abstractmethod
    def fit(self, sentences: list[Sentence], tags: Integers) -> Marginals:
        """`tags` is [labels, tokens]."""

    def scores(self, number: int) -> tuple[Scores, Scores]:
        """Of a fold's dev set, which tunes each label's threshold against O, and its test set."""
        train, dev, test = self.corpus.fold(number)
        tokens, spans = flatten(train, LABELS, Style())
        marginals = self.fit(train, encode_tags(spans, len(tokens.ids), len(LABELS)))
        on_dev = marginals(dev)
        trials = [_scores(dev, on_dev, np.full(2, threshold)) for threshold in THRESHOLDS]
        merits = [[scores[label].proportional.f1 for label in LABELS] for scores in trials]
        best = THRESHOLDS[np.argmax(merits, axis=0)]
        return _scores(dev, on_dev, best), _scores(test, marginals(test), best)

    def columns(self, sentence: Sentence) -> dict[str, list[str]]:
        return {"word": [token.lower() for token in sentence.tokens], "part": self.parts[sentence]}

    def features(self, sentence: Sentence) -> list[list[str]]:
        """The names of each token's."""
        padded = {name: ["", *column, ""] for name, column in self.columns(sentence).items()}
        return [
            [f"{name}{k}={column[place + k]}" for name, column in padded.items() for k in range(3)]
            for place in range(len(sentence.tokens))
        ]

    def word_rows(self, sentence: Sentence) -> torch.Tensor:
        """[tokens, width], which is 0 without vectors."""
        if self.vectors is None:
            return torch.empty(len(sentence.tokens), 0)
        return self.vectors.rows(torch.from_numpy(self.vectors.vocabulary.lookup(sentence.tokens)))


def _scores(sentences: list[Sentence], marginals: Floats, thresholds: Floats) -> Scores:
    tokens, gold = flatten(sentences, LABELS, Style())
    found = decode(marginals, tokens.lengths, Thresholds(thresholds, np.zeros(2)), True)
    return score_tables(gold, found.spans, LABELS)
