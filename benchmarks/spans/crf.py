"""The paper's linear-chain CRF, with python-crfsuite."""

import tempfile
from functools import partial
from itertools import islice

import numpy as np
import pycrfsuite
from baseline import Baseline, Marginals

from pyopinion.spans import Sentence
from pyopinion.spans.decoding import Floats
from pyopinion.text.ragged import Integers

TAGS = "OBI"
TRAINING = {"c1": 0.3, "c2": 0.1, "max_iterations": 100}  # the best of three trials on dev


class Crf(Baseline):
    def fit(self, sentences: list[Sentence], tags: Integers) -> Marginals:
        return partial(self._marginals, [self._tagger(sentences, own) for own in tags])

    def _tagger(self, sentences: list[Sentence], tags: Integers) -> pycrfsuite.Tagger:
        trainer = pycrfsuite.Trainer(params=TRAINING, verbose=False)
        names = (TAGS[tag] for tag in tags)
        for sentence in sentences:
            trainer.append(self._items(sentence), list(islice(names, len(sentence.tokens))))
        tagger = pycrfsuite.Tagger()
        with tempfile.NamedTemporaryFile() as model:
            trainer.train(model.name)
            tagger.open(model.name)
        return tagger

    def _marginals(self, taggers: list[pycrfsuite.Tagger], sentences: list[Sentence]) -> Floats:
        rows = []
        for sentence in sentences:
            items = self._items(sentence)
            for tagger in taggers:
                tagger.set(items)
            rows += [
                [[t.marginal(tag, k) for tag in TAGS] for t in taggers] for k in range(len(items))
            ]
        return np.array(rows, dtype=np.float32).transpose(1, 2, 0)

    def _items(self, sentence: Sentence) -> pycrfsuite.ItemSequence:
        rows = self.word_rows(sentence)
        dimensions = [b"%d" % k for k in range(rows.shape[1])]
        return pycrfsuite.ItemSequence(
            [
                dict(zip(dimensions, row, strict=True)) | dict.fromkeys(map(str.encode, names), 1.0)
                for row, names in zip(rows.tolist(), self.features(sentence), strict=True)
            ]
        )
