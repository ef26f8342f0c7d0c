"""The network that reads a pretrained encoder's vectors."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pyopinion.ratings.composers import Composer
from pyopinion.ratings.documents import Documents
from pyopinion.ratings.features import Cloze
from pyopinion.ratings.labels import Labels
from pyopinion.ratings.ngrams import class_basis
from pyopinion.text.ragged import Integers
from pyopinion.training.devices import upload

# Typical sizes of standardised features. Blanks are a short cut, which would else be overfitted.
_SENTENCE_VALUE, _BLANK_VALUE = 0.4, 0.16
_SAMPLE = 8192  # rows that give each dimension's mean and spread
_LEAST_SPREAD = 0.04  # a dimension that barely varied in training must not swamp a new text


class _Reader(nn.Module):
    """Standardises rows of a table and, given a `size`, projects them to it."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.output_size = size or width
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.layers = nn.Sequential(nn.Dropout(dropout))
        if size:
            self.layers.extend([nn.Linear(width, size), nn.GELU()])

    def standardise(self, table: NDArray[np.float16], rows: Integers, typical: float) -> None:
        """A few of an encoder's dimensions are far larger than the rest, and say little."""
        sample = self._read(table, rows[:: -(-len(rows) // _SAMPLE)]).float()
        spread, mean = torch.std_mean(sample, 0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_(typical / spread.clamp(min=_LEAST_SPREAD))

    def _read(self, table: NDArray[np.float16], rows: Integers) -> Tensor:
        return upload(torch.from_numpy(table[rows]).flatten(1), self.mean.device)

    def forward(self, table: NDArray[np.float16], rows: Integers) -> Tensor:
        vectors: Tensor = self.layers((self._read(table, rows) - self.mean) * self.scale)
        return vectors


class PretrainedNetwork(nn.Module):
    """Maps `Documents` that have `features` to logits [documents, classes].

    The head reads the composed sentences, and beside them the blanks of the `cloze`.
    """

    sharing: Tensor  # [classes, classes]: neighbouring ratings learn from each other's reviews

    def __init__(
        self,
        width: int,
        labels: Labels,
        composer: str,
        hidden_size: int,
        projection_size: int = 0,
        cloze: Cloze = (),
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.cloze = tuple(cloze)
        self.architecture = {
            "composer": composer,
            "hidden_size": hidden_size,
            "projection_size": projection_size,
            "cloze": list(cloze),
        }
        self.sentences = _Reader(width, projection_size, dropout)
        self.composer = Composer(composer, self.sentences.output_size, hidden_size)
        self.blanks, size = None, self.composer.output_size
        if cloze:
            self.blanks = _Reader(cloze.count(None) * width, projection_size // 2, dropout)
            size += self.blanks.output_size
        self.head = nn.Linear(size, len(labels))
        basis = class_basis(len(labels), labels.values is not None)
        self.register_buffer("sharing", 2 * basis.T @ basis)
        self.dropout = nn.Dropout(dropout)
        self.projected_dropout = nn.Dropout(0.4 * dropout if projection_size else 0)

    def standardise(self, documents: Documents) -> None:
        features = documents.features
        assert features is not None
        self.sentences.standardise(features.table, features.sentences, _SENTENCE_VALUE)
        if self.blanks:
            self.blanks.standardise(features.table, features.blanks, _BLANK_VALUE)

    def project_vocabulary(self) -> None:
        """It has no words."""

    def forward(self, documents: Documents, projected: object = None) -> Tensor:
        features = documents.features
        assert features is not None
        sentences = self.projected_dropout(self.sentences(features.table, features.sentences))
        vectors = self.composer(sentences, torch.from_numpy(documents.sentence_counts))
        if self.blanks:
            vectors = torch.cat([vectors, self.blanks(features.table, features.blanks)], 1)
        logits: Tensor = self.head(self.dropout(vectors))
        return logits @ self.sharing
