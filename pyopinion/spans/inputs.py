"""From tokens to the network's input, a batch at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from pyopinion.spans.tokenized import Tokenized
from pyopinion.spans.words import Spellings, WordVectors
from pyopinion.text.encoder import Encoder, Words
from pyopinion.text.ragged import Integers, cuts, edges, ranges
from pyopinion.training.devices import upload

MAX_SENTENCE = 1024  # tokens; a longer sentence is read in pieces, which bounds memory
_INFERENCE_TOKENS = 8192


class Sources(NamedTuple):
    """The frozen parts of a model. At least one is present."""

    vectors: WordVectors | None
    spellings: Spellings | None
    encoder: Encoder | None


class Batch(NamedTuple):
    """Sentences laid end to end, with each distinct word described once."""

    vectors: torch.Tensor | None  # [words, width]
    spellings: torch.Tensor | None  # [words, features]
    words: torch.Tensor  # [tokens], rows of the two above
    context: torch.Tensor | None  # [tokens, width]
    lengths: torch.Tensor  # [sentences], on the host


class Inputs:
    """A corpus, ready for batching. With `cache`, the encoder's features are computed up front."""

    def __init__(
        self,
        tokens: Tokenized,
        sources: Sources,
        device: torch.device,
        *,
        cache: bool = False,
        progress: bool = False,
    ) -> None:
        self._tokens, self._sources, self._device = tokens, sources, device
        self.lengths = _bounded(tokens.lengths)
        self._starts = edges(self.lengths)
        self._vector_ids = self._spellings = self._context = None
        if sources.vectors:
            self._vector_ids = torch.from_numpy(sources.vectors.vocabulary.lookup(tokens.forms))
        if sources.spellings:
            self._spellings = sources.spellings.encode(tokens.forms)
        if sources.encoder and cache:
            everything = self._words(np.arange(len(self.lengths)))
            self._context = sources.encoder.cached_features(everything, progress)

    def positions(self, sentences: Integers) -> Integers:
        """Where the tokens of these sentences lie in the corpus."""
        return ranges(self._starts[sentences], self.lengths[sentences])

    def batch(self, sentences: Integers) -> Batch:
        positions = self.positions(sentences)
        distinct, words = map(
            torch.from_numpy, np.unique(self._tokens.ids[positions], return_inverse=True)
        )
        vectors = spellings = context = None
        if self._sources.vectors and self._vector_ids is not None:
            vectors = upload(self._sources.vectors.rows(self._vector_ids[distinct]), self._device)
        if self._spellings is not None:
            spellings = upload(self._spellings.index_select(0, distinct), self._device)
        if self._context is not None:
            context = self._context.index_select(0, torch.from_numpy(positions))
        elif self._sources.encoder:
            context = self._sources.encoder.features(self._words(sentences))
        return Batch(
            vectors,
            spellings,
            upload(words, self._device),
            None if context is None else upload(context, self._device).float(),
            torch.from_numpy(self.lengths[sentences]),
        )

    def sampled_context(self) -> torch.Tensor:
        """The cached encoder features of up to a batch's worth of tokens, from all over."""
        assert self._context is not None
        step = -(-len(self._context) // _INFERENCE_TOKENS)
        return upload(self._context[::step].float(), self._device)

    def in_order(self) -> Iterator[Batch]:
        """All sentences, in batches of about equal size. The layers group them by length."""
        for first, end in cuts(self._starts, _INFERENCE_TOKENS):
            yield self.batch(np.arange(first, end))

    def _words(self, sentences: Integers) -> list[Words]:
        forms, ids, _ = self._tokens
        return [
            tuple(map(forms.__getitem__, ids[start : start + length].tolist()))
            for start, length in zip(self._starts[sentences], self.lengths[sentences], strict=True)
        ]


def _bounded(lengths: Integers) -> Integers:
    """Without empty sentences, and with long ones cut."""
    pieces = -(-lengths // MAX_SENTENCE)
    before = ranges(np.zeros_like(pieces), pieces) * MAX_SENTENCE
    bounded: Integers = np.minimum(np.repeat(lengths, pieces) - before, MAX_SENTENCE)
    return bounded
