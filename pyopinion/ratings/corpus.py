"""A labelled corpus in memory: four bytes a token, and strings only for a pretrained encoder."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from pyopinion.errors import FilePath, InputError
from pyopinion.io.tables import Source, is_frame
from pyopinion.model import chunks
from pyopinion.ratings.documents import Documents, quoted
from pyopinion.ratings.formats import Row, read_rows
from pyopinion.ratings.labels import Labels, Spellings
from pyopinion.text.encoder import Words
from pyopinion.text.ragged import Integers
from pyopinion.text.tokens import tokenize
from pyopinion.text.vocabulary import Vocabulary
from pyopinion.training.split import folds, held_out

# A file, a folder, a data frame, or (text, label) pairs in which None and NaN mean missing.
Reviews = Source | Iterable[tuple[str | None, str | float | None]]


@dataclass(frozen=True)
class Corpus:
    """Only the `usable` documents have both a text and a label."""

    path: FilePath | None
    documents: Documents
    usable: Integers
    labels: Labels
    targets: Integers  # [documents] indices into labels, -1 where missing
    sentences: list[Words]  # of each document, if `read` was asked to `quote`

    @classmethod
    def read(
        cls,
        reviews: Reviews,
        vocabulary: Vocabulary,
        *,
        grow: bool = False,
        quote: bool = False,
        text: str | None = None,
        label: str | None = None,
        encoding: str | None = None,
    ) -> Corpus:
        path = reviews if isinstance(reviews, str | os.PathLike) else None
        rows = rows_of(reviews, text, label, encoding)
        spellings = Spellings(path)
        # Growing byte arrays in place halves the peak memory of joining a list of arrays.
        ids, lengths, counts, codes = (bytearray() for _ in range(4))
        sentences: list[Words] = []
        for chunk in chunks(rows, lambda row: len(row.text)):
            texts = [row.text for row in chunk]
            tokens = tokenize(texts, vocabulary, grow=grow, lowercase=True)
            if quote:
                sentences += quoted(texts, tokens)
            ids += tokens.ids.data
            lengths += tokens.sentence_lengths.data
            counts += tokens.sentence_counts.data
            codes += np.array([spellings.code(row.label, row.line) for row in chunk], np.int64).data
        documents = Documents(
            np.frombuffer(ids, np.int32),
            np.frombuffer(lengths, np.int64),
            np.frombuffer(counts, np.int64),
        )
        labels, targets = spellings.classes(
            np.frombuffer(codes, np.int64), documents.sentence_counts > 0
        )
        usable = np.flatnonzero((documents.sentence_counts > 0) & (targets >= 0))
        if not len(usable):
            raise InputError(
                f"none of the {len(documents):,} rows has both a text and a label", path
            )
        return cls(path, documents, usable, labels, targets, sentences)

    def only_usable(self) -> Corpus:
        """Of a quoted corpus."""
        return replace(
            self,
            documents=self.documents.select(self.usable),
            usable=np.arange(len(self.usable)),
            targets=self.targets[self.usable],
            sentences=[self.sentences[index] for index in self.usable],
        )

    def check_overlap(self, known: Labels) -> None:
        """Refuse to score against labels of another kind altogether."""
        if (known.indices(self.labels.names) < 0).all():
            found, wanted = (", ".join(labels.names)[:80] for labels in (self.labels, known))
            raise InputError(f"its labels ({found}) are none of the model's ({wanted})", self.path)

    def summary(self) -> str:
        without_text = int((self.documents.sentence_counts == 0).sum())
        without_label = len(self.documents) - len(self.usable) - without_text
        skipped = [
            f"{count:,} without {what}"
            for count, what in ((without_text, "text"), (without_label, "a label"))
            if count
        ]
        note = f" (rows skipped: {' and '.join(skipped)})" if skipped else ""
        return f"{len(self.usable):,} reviews in {len(self.labels)} classes{note}"

    def hold_out(self, seed: int) -> tuple[Integers, Integers]:
        """Training and dev."""
        everything = np.arange(len(self.usable))
        held = held_out(self._contents(), everything, self.targets[self.usable], seed)
        return self.usable[~held], self.usable[held]

    def folds(self, seed: int) -> Integers:
        """Each document's fold, or -1 if it is never held out."""
        numbers = np.full(len(self.documents), -1)
        numbers[self.usable] = folds(self._contents(), self.targets[self.usable], seed)
        return numbers

    def _contents(self) -> Integers:
        """Texts that differ only in letter case or spacing are copies."""
        ids, bounds = self.documents.ids, self.documents.token_edges
        hashes = (xxh3_64_intdigest(ids[bounds[k] : bounds[k + 1]].data) >> 1 for k in self.usable)
        return np.fromiter(hashes, np.int64)


def rows_of(
    reviews: Reviews, text: str | None = None, label: str | None = None, encoding: str | None = None
) -> Iterator[Row]:
    if isinstance(reviews, str | os.PathLike) or is_frame(reviews):
        return read_rows(reviews, text, label, encoding)
    if isinstance(reviews, Mapping) or text is not None or label is not None:
        raise TypeError("columns need a file or a data frame; otherwise pass (text, label) pairs")
    return _pairs(reviews)


def _pairs(pairs: Any) -> Iterator[Row]:
    for index, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise TypeError(f"review {index} must be a (text, label) pair, not {pair!r:.40}")
        text, label = (
            "" if str(v) in ("None", "nan", "<NA>") and not isinstance(v, str) else v for v in pair
        )
        if not isinstance(text, str):
            raise TypeError(f"the text of review {index} must be a string, not {text!r:.40}")
        yield Row(None, text, str(label))
