"""The paper's CRF baselines on MPQA, with python-crfsuite.

Features are the words and parts of speech in a window of one token each way and, if given, the
word's own vector. The paper's opinion lexicon is not used.
"""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pycrfsuite
import torch

from pyopinion.io.files import read_text
from pyopinion.spans import Scores, Sentence
from pyopinion.spans.decoding import Floats, Thresholds, decode, encode_tags
from pyopinion.spans.formats.mpqa import Mpqa
from pyopinion.spans.metrics import score_tables
from pyopinion.spans.tokenized import Style, flatten
from pyopinion.spans.words import WordVectors

LABELS = ("DSE", "ESE")
TAGS = "OBI"
THRESHOLDS = np.arange(0.1, 0.61, 0.025, dtype=np.float32)
TRAINING = {"c1": 0.3, "c2": 0.1, "max_iterations": 100}  # the best of three trials on dev


class Crf:
    def __init__(self, folder: Path, vectors: WordVectors | None) -> None:
        self.corpus, self.vectors = Mpqa(folder), vectors
        parts = (row.split("\t")[1] for row in read_text(folder / "dse.txt").split("\n") if row)
        self.parts = {s: list(islice(parts, len(s.tokens))) for s in self.corpus.sentences}

    def test_scores(self, number: int) -> Scores:
        """Train on a fold, tune each label's threshold against O on dev, and score the test set."""
        train, dev, test = self.corpus.fold(number)
        tokens, spans = flatten(train, LABELS, Style())
        taggers = [self._fit(train, tags) for tags in encode_tags(spans, len(tokens.ids), 2)]
        marginals = self._marginals(taggers, dev)
        trials = [_scores(dev, marginals, np.full(2, threshold)) for threshold in THRESHOLDS]
        merits = [[scores[label].proportional.f1 for label in LABELS] for scores in trials]
        return _scores(test, self._marginals(taggers, test), THRESHOLDS[np.argmax(merits, axis=0)])

    def _fit(self, sentences: list[Sentence], tags: np.ndarray) -> pycrfsuite.Tagger:
        trainer = pycrfsuite.Trainer(params=TRAINING, verbose=False)
        names = (TAGS[tag] for tag in tags)
        for sentence in sentences:
            trainer.append(
                list(self._features(sentence)), list(islice(names, len(sentence.tokens)))
            )
        tagger = pycrfsuite.Tagger()
        with tempfile.NamedTemporaryFile() as model:
            trainer.train(model.name)
            tagger.open(model.name)
        return tagger

    def _marginals(self, taggers: list[pycrfsuite.Tagger], sentences: list[Sentence]) -> Floats:
        rows = []
        for sentence in sentences:
            items = pycrfsuite.ItemSequence(list(self._features(sentence)))
            for tagger in taggers:
                tagger.set(items)
            rows += [
                [[t.marginal(tag, k) for tag in TAGS] for t in taggers] for k in range(len(items))
            ]
        return np.array(rows, dtype=np.float32).transpose(1, 2, 0)

    def _features(self, sentence: Sentence) -> Iterator[dict[bytes, float]]:
        columns = {
            "word": [token.lower() for token in sentence.tokens],
            "part": self.parts[sentence],
        }
        padded = {name: ["", *column, ""] for name, column in columns.items()}
        if self.vectors:
            ids = torch.from_numpy(self.vectors.vocabulary.lookup(sentence.tokens))
            rows = self.vectors.rows(ids).tolist()
            names = [b"%d" % k for k in range(self.vectors.width)]
        for position in range(len(sentence.tokens)):
            features = dict(zip(names, rows[position], strict=True)) if self.vectors else {}
            for name, column in padded.items():
                for shift in range(3):
                    features[f"{name}{shift}={column[position + shift]}".encode()] = 1.0
            yield features


def _scores(sentences: list[Sentence], marginals: Floats, thresholds: Floats) -> Scores:
    tokens, gold = flatten(sentences, LABELS, Style())
    found = decode(marginals, tokens.lengths, Thresholds(thresholds, np.zeros(2)), True)
    return score_tables(gold, found.spans, LABELS)
