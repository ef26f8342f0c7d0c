"""A pretrained encoder's reading of reviews: in memory to predict, and on disk to train."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from pyopinion.ratings.corpus import Corpus
from pyopinion.ratings.documents import Documents, Features
from pyopinion.text.encoder import Encoder, Words
from pyopinion.text.ragged import cuts, edges
from pyopinion.training import processes
from pyopinion.training.progress import advance, progress_bar
from pyopinion.training.run import Run

WORD = re.compile(r"[^\W_]|[:;]-?[()]|[\u2600-\u27bf\U0001f300-\U0001faff]")  # or a smiley
_STORED_TOKENS = 30_000  # at a time: enough to batch by length, and little to lose in a crash

# None is a blank. A masked language model sums up the text before it as it prepares to fill one.
Cloze = tuple[str | None, ...]


def encoded(
    encoder: Encoder, cloze: Cloze, documents: Documents, sentences: Iterable[Words]
) -> Documents:
    """With features, from each document's `sentences`."""
    return _with_table(documents, _table(encoder, cloze, list(sentences)), cloze)


def _with_table(documents: Documents, table: NDArray[np.float16], cloze: Cloze) -> Documents:
    features = Features.of(table, documents.sentence_counts, cloze.count(None))
    return replace(documents, features=features)


def _table(encoder: Encoder, cloze: Cloze, documents: list[Words]) -> NDArray[np.float16]:
    """Each sentence is read within its document. A document without a word gets zeros."""
    ending = tuple(encoder.mask if words is None else words for words in cloze)
    table = encoder.features([sentences + ending for sentences in documents]).numpy()
    sizes = np.array([len(sentences) + len(cloze) for sentences in documents], np.int64)
    worded = np.array([any(map(WORD.search, sentences)) for sentences in documents], bool)
    table[~worded.repeat(sizes)] = 0
    wording = [place - len(cloze) for place, words in enumerate(cloze) if words is not None]
    return np.delete(table, sizes.cumsum()[:, None] + np.array(wording, np.int64), axis=0)


@contextmanager
def stored(encoder: Encoder, cloze: Cloze, corpus: Corpus, run: Run) -> Iterator[Corpus]:
    """The usable documents, with features that lie on disk.

    The file is named for its content and outlives an interrupted run, for the next one to finish.
    """
    corpus = corpus.only_usable()
    documents, sentences = corpus.documents, corpus.sentences
    path = None
    if run.out is not None and processes.rank() == 0:
        key = xxh3_64(json.dumps([encoder.settings(), str(encoder.dtype), cloze]).encode())
        for own in sentences:
            key.update(json.dumps(own).encode())
        path = Path(f"{Path(run.out)}.{key.hexdigest()}.features")
    run.say(f"encoding {len(documents):,} reviews with {encoder.name}")
    with path.open("a+b") if path else tempfile.TemporaryFile() as file:
        rows = edges(documents.sentence_counts + cloze.count(None))
        offsets = rows * encoder.width * np.float16().itemsize
        size = file.seek(0, os.SEEK_END)
        with progress_bar("encoding", run.speaks, size / offsets[-1]) as bar:
            for first, end in cuts(documents.token_edges, _STORED_TOKENS):
                if offsets[end] > size:
                    file.truncate(offsets[first])
                    file.write(_table(encoder, cloze, sentences[first:end]).data)
                    file.flush()
                    advance(bar, offsets[end] / offsets[-1])
        table = np.memmap(file, np.float16, "r").reshape(-1, encoder.width)
        yield replace(corpus, documents=_with_table(documents, table, cloze), sentences=[])
    if path:
        path.unlink(missing_ok=True)
