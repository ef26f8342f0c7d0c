"""Sentence vectors from a pretrained encoder, and the network that composes them."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from xxhash import xxh3_64

from pyopinion.ratings.composers import Composer
from pyopinion.ratings.corpus import Corpus
from pyopinion.ratings.documents import Documents
from pyopinion.ratings.labels import Labels
from pyopinion.ratings.ngrams import class_basis
from pyopinion.text.encoder import Encoder, Words
from pyopinion.text.ragged import cuts
from pyopinion.training import processes
from pyopinion.training.devices import upload
from pyopinion.training.progress import advance, progress_bar
from pyopinion.training.run import Run

WORD = re.compile(r"[^\W_]|[:;]-?[()]|[\u2600-\u27bf\U0001f300-\U0001faff]")  # or a smiley
_STORED_TOKENS = 30_000  # at a time: enough to batch by length, and little to lose in a crash
_TYPICAL_VALUE = 0.4  # of a standardised feature
_SAMPLE = 8192  # sentences that give each dimension's mean and spread


class PretrainedNetwork(torch.nn.Module):
    """Maps `Documents` that have `features` to logits [documents, classes]."""

    mean: Tensor
    scale: Tensor
    sharing: Tensor  # [classes, classes]: neighbouring ratings learn from each other's reviews

    def __init__(
        self, width: int, labels: Labels, composer: str, hidden_size: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.architecture = {"composer": composer, "hidden_size": hidden_size}
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.composer = Composer(composer, width, hidden_size)
        self.head = torch.nn.Linear(self.composer.output_size, len(labels))
        basis = class_basis(len(labels), labels.values is not None)
        self.register_buffer("sharing", 2 * basis.T @ basis)
        self.dropout = torch.nn.Dropout(dropout)

    def standardise(self, documents: Documents) -> None:
        """A few of an encoder's dimensions are far larger than the rest, and say little."""
        assert documents.features is not None
        step = -(-len(documents.features) // _SAMPLE)
        spread, mean = torch.std_mean(
            torch.tensor(documents.features[::step]).float(), 0, correction=0
        )
        self.mean.copy_(mean)
        self.scale.copy_(_TYPICAL_VALUE / spread.clamp(min=1e-3))

    def project_vocabulary(self) -> None:
        """It has no words."""

    def forward(self, documents: Documents, projected: object = None) -> Tensor:
        features = upload(torch.tensor(documents.features), self.mean.device)
        sentences = self.dropout((features - self.mean) * self.scale)
        composed = self.composer(sentences, torch.from_numpy(documents.sentence_counts))
        logits: Tensor = self.head(self.dropout(composed))
        return logits @ self.sharing


def encoded(encoder: Encoder, documents: Documents, sentences: Iterable[Words]) -> Documents:
    """With features, from each document's `sentences`."""
    return replace(documents, features=_features(encoder, list(sentences)))


def _features(encoder: Encoder, documents: list[Words]) -> NDArray[np.float16]:
    """Each sentence is read within its document. A document without a word gets zeros."""
    features = encoder.features(documents).numpy()
    worded = np.array([any(map(WORD.search, sentences)) for sentences in documents], bool)
    features[~worded.repeat([len(sentences) for sentences in documents])] = 0
    return features


@contextmanager
def stored(encoder: Encoder, corpus: Corpus, run: Run) -> Iterator[Corpus]:
    """The usable documents, with features that lie on disk.

    The file is named for its content and outlives an interrupted run, for the next one to finish.
    """
    corpus = corpus.only_usable()
    documents, sentences = corpus.documents, corpus.sentences
    path = None
    if run.out is not None and processes.rank() == 0:
        key = xxh3_64(json.dumps([encoder.settings(), str(encoder.dtype)]).encode())
        for own in sentences:
            key.update(json.dumps(own).encode())
        path = Path(f"{Path(run.out)}.{key.hexdigest()}.features")
    run.say(f"encoding {len(documents):,} reviews with {encoder.name}")
    with path.open("a+b") if path else tempfile.TemporaryFile() as file:
        offsets = documents.count_edges * encoder.width * np.float16().itemsize
        size = file.seek(0, os.SEEK_END)
        with progress_bar("encoding", run.speaks, size / offsets[-1]) as bar:
            for first, end in cuts(documents.token_edges, _STORED_TOKENS):
                if offsets[end] > size:
                    file.truncate(offsets[first])
                    file.write(_features(encoder, sentences[first:end]).data)
                    file.flush()
                    advance(bar, offsets[end] / offsets[-1])
        features = np.memmap(file, np.float16, "r").reshape(-1, encoder.width)
        yield replace(corpus, documents=replace(documents, features=features), sentences=[])
    if path:
        path.unlink(missing_ok=True)
