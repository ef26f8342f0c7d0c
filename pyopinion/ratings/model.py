"""A trained rating model: prediction, evaluation and its file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pyopinion.errors import InputError
from pyopinion.io.model_file import ModelFile
from pyopinion.model import Model
from pyopinion.output.renderer import Record
from pyopinion.ratings.corpus import Corpus, Reviews, rows_of
from pyopinion.ratings.documents import Documents, quoted
from pyopinion.ratings.features import WORD, encoded
from pyopinion.ratings.labels import Labels
from pyopinion.ratings.metrics import RatingScores
from pyopinion.ratings.mistakes import mistakes
from pyopinion.ratings.network import RatingNetwork
from pyopinion.ratings.ngrams import NgramModel
from pyopinion.ratings.pretrained import PretrainedNetwork
from pyopinion.ratings.render import RatingRenderer
from pyopinion.ratings.scopes import Scopes
from pyopinion.ratings.scorer import Network, Scorer
from pyopinion.ratings.types import Rating, SentenceEffect
from pyopinion.text.encoder import Encoder, Words
from pyopinion.text.tokens import tokenize
from pyopinion.text.vocabulary import Vocabulary

Floats = NDArray[np.float64]

_DECIMALS = 7  # the networks compute in float32
# The whole text's share in a sentence's effect. On OpeNER's hotel reviews, which label sentences,
# it lifts the right signs of a film model from 80% to 84%; more would drown mixed reviews.
_CONTEXT = 0.25


class RatingClassifier(Model[Rating]):
    """Made by `train` or `pyopinion.load`. Its weights must not change once it has predicted."""

    task = "ratings"
    network: Network

    def __init__(
        self,
        scorer: Scorer,
        vocabulary: Vocabulary,
        classes: Labels,
        encoder: Encoder | None = None,
    ) -> None:
        self.scorer, self.network = scorer, scorer.network
        self.vocabulary = vocabulary
        self.labels = classes.names
        self.classes = classes
        self.encoder = encoder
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
        corpus = Corpus.read(
            reviews,
            self.vocabulary,
            quote=bool(self.encoder),
            text=text,
            label=label,
            encoding=encoding,
        )
        corpus.check_overlap(self.classes)
        parts = (
            self._probabilities(part, map(corpus.sentences.__getitem__, indices))
            for indices, part in corpus.documents.parts(corpus.usable)
        )
        probabilities, rated = map(np.concatenate, zip(*parts, strict=True))
        chosen = corpus.usable[rated]
        if not len(chosen):
            raise InputError("no text has a word that the model knows", corpus.path)
        scores = RatingScores.of(
            probabilities[rated], self.classes, corpus.targets[chosen], corpus.labels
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
        probabilities, rated = self._probabilities(documents, quoted(texts, tokens))
        names, values = self.labels, self.classes.values
        best = probabilities.argmax(1)
        expected = [None] * len(texts)
        if values is not None:
            expected = (probabilities * values).sum(1).round(_DECIMALS).tolist()
        shares = iter(probabilities.round(_DECIMALS).ravel().tolist())  # each zip takes one row
        tables = map(dict, map(zip, repeat(names), repeat(shares)))
        ratings = list(map(Rating, map(names.__getitem__, best.tolist()), tables, expected))
        for index in np.flatnonzero(~rated).tolist():
            ratings[index].label = ratings[index].expected = None
        if explain:
            leanings = self.leanings(documents, quoted(texts, tokens), probabilities)
            if values is None:
                effects = leanings[np.arange(len(leanings)), best.repeat(tokens.sentence_counts)]
            else:
                effects = leanings @ values
            each = iter(effects.round(_DECIMALS).tolist())
            for rating, text, places in zip(ratings, texts, tokens.sentences(), strict=True):
                own = (SentenceEffect(a, b, text[a:b], next(each)) for a, b in places)
                rating.sentences = tuple(own)
        return ratings

    def leanings(
        self, documents: Documents, sentences: Iterable[Words], whole: Floats | None = None
    ) -> Floats:
        """[sentences, classes]: each class's chance less an even share, were all equally common.

        A sentence is rated alone, but for a little of its `whole` document's probabilities.
        """
        sentences = list(sentences) if self.encoder else []
        whole = self._probabilities(documents, sentences)[0] if whole is None else whole
        apart = ((sentence,) for own in sentences for sentence in own)
        alone, rated = self._probabilities(documents.sentences(), apart)
        own, context = (_normalised(p / self.scorer.shares()) for p in (alone, whole))
        mixed = (1 - _CONTEXT) * own + _CONTEXT * context.repeat(documents.sentence_counts, axis=0)
        return np.where(rated[:, None], mixed - 1 / len(self.labels), 0.0)

    @torch.inference_mode()
    def _probabilities(
        self, documents: Documents, sentences: Iterable[Words]
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """[documents, classes], and whether each document has a word that the model knows.

        Only a pretrained encoder reads `sentences`, and it knows every word.
        """
        if self.encoder and isinstance(self.network, PretrainedNetwork):
            documents = encoded(self.encoder, self.network.cloze, documents, sentences)
        # Projecting every word pays only after a few times as many tokens as there are words.
        self._tokens_seen += len(documents.ids)
        if self._projected is None and self._tokens_seen > 2 * len(self.vocabulary):
            self._projected = self.network.project_vocabulary()
        probabilities = self.scorer(documents, self._projected)
        filled = documents.token_counts > 0
        rated = np.zeros(len(documents), bool)
        if documents.features is None:
            known, bounds = self._is_word.take(documents.ids), documents.token_edges
        else:
            known = np.asarray(documents.features.table.any(1))[documents.features.sentences]
            bounds = documents.count_edges
        rated[filled] = np.logical_or.reduceat(known, bounds[:-1][filled])
        probabilities[~rated] = self.scorer.shares()
        return probabilities, rated

    @cached_property
    def _is_word(self) -> NDArray[np.bool_]:
        return np.array([bool(WORD.search(word)) for word in self.vocabulary.words()])

    def to_file(self) -> ModelFile:
        ngrams = self.scorer.ngrams
        settings = {
            "labels": list(self.labels),
            "network": self.network.architecture,
            "ngram_bits": None if ngrams is None else ngrams.bits,
        }
        tensors = {**self.scorer.state_dict(), "vocabulary": self.vocabulary.to_tensor()}
        if self.encoder:
            settings["encoder"] = self.encoder.settings()
        else:  # without the rows that scopes derive
            tensors["network.vectors"] = tensors["network.vectors"][: len(self.vocabulary)]
        if self.scorer.scopes:
            settings["scopes"] = True
        version = 3 if self.encoder else 2 if self.scorer.scopes else 1
        return ModelFile(self.task, settings, tensors, version=version)

    @classmethod
    def from_file(cls, saved: ModelFile, device: torch.device) -> Self:
        tensors = dict(saved.tensors)
        vocabulary = Vocabulary.from_tensor(tensors.pop("vocabulary"))
        classes, bits = Labels(tuple(saved.settings["labels"])), saved.settings["ngram_bits"]
        scopes = Scopes(vocabulary) if "scopes" in saved.settings else None
        network: Network
        encoder, shape = None, saved.settings["network"]
        if "encoder" in saved.settings:
            encoder = Encoder.reopen(**saved.settings["encoder"], device=device)
            network = PretrainedNetwork(encoder.width, classes, **shape)
            if saved.version < 3:
                for name in ("mean", "scale"):
                    tensors[f"network.sentences.{name}"] = tensors.pop(f"network.{name}")
        else:
            if scopes:
                tensors["network.vectors"] = scopes.extended(tensors["network.vectors"])
            network = RatingNetwork(tensors["network.vectors"], len(classes), **shape)
        ordered = classes.values is not None
        ngrams = None if bits is None else NgramModel(bits, len(classes), ordered, scopes)
        scorer = Scorer(network, ngrams, scopes)
        scorer.load_state_dict(tensors, assign=True)
        return cls(scorer.to(device).eval(), vocabulary, classes, encoder)


def _normalised(weights: Floats) -> Floats:
    shares: Floats = weights / weights.sum(1, keepdims=True)
    return shares
