"""A trained rating model: prediction, evaluation and its file."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from itertools import islice, repeat
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pyopinion.errors import InputError
from pyopinion.io.model_file import ModelFile
from pyopinion.model import Model
from pyopinion.output.renderer import Record
from pyopinion.ratings.corpus import Corpus, Reviews, rows_of
from pyopinion.ratings.documents import Documents
from pyopinion.ratings.labels import Labels
from pyopinion.ratings.metrics import RatingScores
from pyopinion.ratings.mistakes import mistakes
from pyopinion.ratings.network import RatingNetwork
from pyopinion.ratings.ngrams import NgramModel
from pyopinion.ratings.render import RatingRenderer
from pyopinion.ratings.scorer import Scorer
from pyopinion.ratings.types import Rating, SentenceEffect
from pyopinion.text.tokens import Tokens, tokenize
from pyopinion.text.vocabulary import Vocabulary

Floats = NDArray[np.float64]

_DECIMALS = 7  # the networks compute in float32
# The whole text's share in a sentence's effect. On OpeNER's hotel reviews, which label sentences,
# it lifts the right signs of a film model from 80% to 84%; more would drown mixed reviews.
_CONTEXT = 0.25
_WORD = re.compile(r"[^\W_]|[:;]-?[()]|[\u2600-\u27bf\U0001f300-\U0001faff]")  # or a smiley


class RatingClassifier(Model[Rating]):
    """Made by `train` or `pyopinion.load`. Its weights must not change once it has predicted."""

    task = "ratings"
    network: RatingNetwork

    def __init__(self, scorer: Scorer, vocabulary: Vocabulary, classes: Labels) -> None:
        self.scorer, self.network = scorer, scorer.network
        self.vocabulary = vocabulary
        self.labels = classes.names
        self.classes = classes
        self._tokens_seen = 0
        self._projected: tuple[torch.Tensor, ...] | None = None

    def evaluate(
        self,
        reviews: Reviews,
        *,
        text: str | None = None,
        label: str | None = None,
        encoding: str | None = None,
    ) -> RatingScores:
        """Score whatever `train` takes. `text` and `label` name a table's columns."""
        corpus = Corpus.read(reviews, self.vocabulary, text=text, label=label, encoding=encoding)
        corpus.check_overlap(self.classes)
        probabilities, rated = self._probabilities(corpus.documents)
        chosen = corpus.usable[rated[corpus.usable]]
        if not len(chosen):
            raise InputError("no text has a word that the model knows", corpus.path)
        scores = RatingScores.of(
            probabilities[chosen], self.classes, corpus.targets[chosen], corpus.labels
        )
        skipped = len(corpus.documents) - len(corpus.usable)
        return replace(scores, skipped=skipped, unrated=len(corpus.usable) - len(chosen))

    def mistakes(self, reviews: Reviews, /, **options: Any) -> list[Record]:
        return mistakes(self, self.classes, rows_of(reviews, **options))

    def renderer(self, explain: bool) -> RatingRenderer:
        return RatingRenderer(self.classes, explain)

    def predict_chunk(self, texts: list[str], explain: bool) -> list[Rating]:
        tokens = tokenize(texts, self.vocabulary)
        documents = Documents(tokens.ids, tokens.sentence_lengths, tokens.sentence_counts)
        probabilities, rated = self._probabilities(documents)
        names, values = self.labels, self.classes.values
        best = probabilities.argmax(1)
        expected = (
            [None] * len(texts)
            if values is None
            else (probabilities * values).sum(1).round(_DECIMALS).tolist()
        )
        shares = iter(probabilities.round(_DECIMALS).ravel().tolist())  # each zip takes one row
        tables = map(dict, map(zip, repeat(names), repeat(shares)))
        ratings = list(map(Rating, map(names.__getitem__, best.tolist()), tables, expected))
        for index in np.flatnonzero(~rated).tolist():
            ratings[index].label = ratings[index].expected = None
        if explain:
            leanings = self.leanings(documents, probabilities)
            if values is None:
                effects = leanings[np.arange(len(leanings)), best.repeat(tokens.sentence_counts)]
            else:
                effects = leanings @ values
            _attach(ratings, texts, tokens, documents, effects)
        return ratings

    def leanings(self, documents: Documents, whole: Floats | None = None) -> Floats:
        """[sentences, classes]: each class's chance less an even share, were all equally common.

        A sentence is rated alone, but for a little of its `whole` document's probabilities.
        """
        whole = self._probabilities(documents)[0] if whole is None else whole
        alone, rated = self._probabilities(documents.sentences())
        own, context = (_normalised(p / self.scorer.shares()) for p in (alone, whole))
        mixed = (1 - _CONTEXT) * own + _CONTEXT * context.repeat(documents.sentence_counts, axis=0)
        return np.where(rated[:, None], mixed - 1 / len(self.labels), 0.0)

    @torch.inference_mode()
    def _probabilities(self, documents: Documents) -> tuple[Floats, NDArray[np.bool_]]:
        """[documents, classes], and whether each document has a word that the model knows."""
        # Projecting every word pays only after a few times as many tokens as there are words.
        self._tokens_seen += len(documents.ids)
        if self._projected is None and self._tokens_seen > 2 * len(self.vocabulary):
            self._projected = self.network.project_vocabulary()
        probabilities = self.scorer(documents, self._projected)
        filled = documents.token_counts > 0
        rated = np.zeros(len(documents), bool)
        words = self._is_word.take(documents.ids)
        rated[filled] = np.logical_or.reduceat(words, documents.token_edges[:-1][filled])
        probabilities[~rated] = self.scorer.shares()
        return probabilities, rated

    @cached_property
    def _is_word(self) -> NDArray[np.bool_]:
        return np.array([bool(_WORD.search(word)) for word in self.vocabulary.words()])

    def to_file(self) -> ModelFile:
        ngrams = self.scorer.ngrams
        settings = {
            "labels": list(self.labels),
            "network": self.network.architecture,
            "ngram_bits": None if ngrams is None else ngrams.bits,
        }
        tensors = {**self.scorer.state_dict(), "vocabulary": self.vocabulary.to_tensor()}
        return ModelFile(self.task, settings, tensors)

    @classmethod
    def from_file(cls, saved: ModelFile, device: torch.device) -> Self:
        tensors = dict(saved.tensors)
        vocabulary = Vocabulary.from_tensor(tensors.pop("vocabulary"))
        classes, bits = Labels(tuple(saved.settings["labels"])), saved.settings["ngram_bits"]
        with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
            network = RatingNetwork(
                tensors["network.vectors"], len(classes), **saved.settings["network"]
            )
        ngrams = (
            None if bits is None else NgramModel(bits, len(classes), classes.values is not None)
        )
        scorer = Scorer(network, ngrams)
        scorer.load_state_dict(tensors, assign=True)
        return cls(scorer.to(device).eval(), vocabulary, classes)


def _normalised(weights: Floats) -> Floats:
    shares: Floats = weights / weights.sum(1, keepdims=True)
    return shares


def _attach(
    ratings: list[Rating],
    texts: list[str],
    tokens: Tokens,
    documents: Documents,
    effects: Floats,
) -> None:
    starts = tokens.starts[documents.sentence_edges[:-1]].tolist()
    ends = tokens.ends[documents.sentence_edges[1:] - 1].tolist()
    sentences = zip(starts, ends, effects.round(_DECIMALS).tolist(), strict=True)
    for rating, text, count in zip(ratings, texts, documents.sentence_counts.tolist(), strict=True):
        rating.sentences = tuple(
            SentenceEffect(start, end, text[start:end], effect)
            for start, end, effect in islice(sentences, count)
        )
