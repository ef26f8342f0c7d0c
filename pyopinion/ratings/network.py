"""Tang, Qin and Liu's network: word vectors, a sentence encoder, a composer and a linear layer."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pyopinion.ratings.composers import Composer
from pyopinion.ratings.documents import Documents
from pyopinion.ratings.encoders import ENCODERS
from pyopinion.text.vocabulary import UNKNOWN
from pyopinion.training.devices import upload

_MAX_PROJECTED_VALUES = 2**26  # 256 MB


class RatingNetwork(torch.nn.Module):
    """Maps `Documents` to logits [documents, classes]. The defaults are the paper's Conv-GRNN.

    `vectors` [words, size] become `self.vectors` and stay fixed.
    `word_dropout` is the chance that a token is read as unknown.
    """

    def __init__(
        self,
        vectors: Tensor,
        classes: int,
        encoder: str = "conv",
        composer: str = "bi-gated-mean",
        hidden_size: int = 50,
        *,
        dropout: float = 0.0,
        word_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if encoder not in ENCODERS:
            raise ValueError(f"the encoder must be one of {', '.join(ENCODERS)}, not {encoder!r}")
        self.architecture = {"encoder": encoder, "composer": composer, "hidden_size": hidden_size}
        self.vectors = torch.nn.Parameter(vectors, requires_grad=False)
        self.encoder = ENCODERS[encoder](vectors.shape[1], hidden_size)
        self.composer = Composer(composer, self.encoder.output_size, hidden_size)
        self.head = torch.nn.Linear(self.composer.output_size, classes)
        self.dropout = torch.nn.Dropout(dropout)
        self.word_dropout = word_dropout

    def project_vocabulary(self) -> tuple[Tensor, ...] | None:
        """Every word's input products, valid until a weight changes; None if they are too many."""
        if len(self.vectors) * self.encoder.projected_size > _MAX_PROJECTED_VALUES:
            return None
        return self.encoder.project(self.vectors)

    def forward(self, documents: Documents, projected: tuple[Tensor, ...] | None = None) -> Tensor:
        """`projected`, from `project_vocabulary`, gives the same result sooner."""
        sentences = self.dropout(self._encode(documents, projected))
        composed = self.composer(sentences, torch.from_numpy(documents.sentence_counts))
        logits: Tensor = self.head(self.dropout(composed))
        return logits

    def _encode(self, documents: Documents, projected: tuple[Tensor, ...] | None) -> Tensor:
        if not len(documents.ids):
            return self.vectors.new_zeros(0, self.encoder.output_size)
        ids = torch.from_numpy(documents.ids)
        if self.training and self.word_dropout:
            ids = ids.masked_fill(torch.rand(len(ids)) < self.word_dropout, UNKNOWN)
        table: Tensor | tuple[Tensor, ...] | None = projected
        if table is None:
            words, ids = self._distinct(ids)
            table = self.dropout(functional.embedding(words, self.vectors))
        lengths = torch.from_numpy(documents.sentence_lengths)
        sentences: Tensor = self.encoder(table, upload(ids, self.vectors.device), lengths)
        return sentences

    def _distinct(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """As torch.unique with its inverse, without the sort."""
        places = np.zeros(len(self.vectors), np.int64)
        places[ids.numpy()] = 1
        words = np.flatnonzero(places != 0)
        places[words] = np.arange(len(words))
        return upload(words, self.vectors.device), torch.from_numpy(places[ids.numpy()])
