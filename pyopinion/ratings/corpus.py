"""A labelled corpus in memory: four bytes a token, and no strings."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from pyopinion.errors import FilePath, InputError
from pyopinion.model import chunks
from pyopinion.ratings.documents import Documents
from pyopinion.ratings.formats import Row, read_rows
from pyopinion.ratings.labels import Labels, marks_no_number, number
from pyopinion.text.ragged import Integers
from pyopinion.text.tokens import tokenize
from pyopinion.text.vocabulary import Vocabulary
from pyopinion.training.split import held_out

# A file or folder, or (text, label) pairs in which None and NaN mean missing.
Reviews = FilePath | Iterable[tuple[str | None, str | float | None]]

MAX_CLASSES = 1000


@dataclass(frozen=True)
class Corpus:
    """Only the `usable` documents have both a text and a label."""

    path: FilePath | None
    documents: Documents
    usable: Integers
    labels: Labels
    targets: Integers  # [documents] indices into labels, -1 where missing

    @classmethod
    def read(
        cls,
        reviews: Reviews,
        vocabulary: Vocabulary,
        *,
        grow: bool = False,
        text: str | None = None,
        label: str | None = None,
    ) -> Corpus:
        path = reviews if isinstance(reviews, str | os.PathLike) else None
        rows = _pairs(reviews) if path is None else read_rows(path, text, label)  # type: ignore[arg-type]
        spellings = _Spellings(path)
        # Growing byte arrays in place halves the peak memory of joining a list of arrays.
        ids, lengths, counts, codes = (bytearray() for _ in range(4))
        for chunk in chunks(rows, lambda row: len(row.text)):
            tokens = tokenize([row.text for row in chunk], vocabulary, grow=grow, lowercase=True)
            ids += tokens.ids.data
            lengths += tokens.sentence_lengths.data
            counts += tokens.sentence_counts.data
            codes += np.array([spellings.code(row) for row in chunk], np.int64).data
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
        return cls(path, documents, usable, labels, targets)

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
        """Training and dev. Texts that differ only in letter case or spacing are copies."""
        ids, bounds = self.documents.ids, self.documents.token_edges
        hashes = (xxh3_64_intdigest(ids[bounds[k] : bounds[k + 1]].data) >> 1 for k in self.usable)
        contents = np.fromiter(hashes, np.int64)
        held = held_out(contents, np.arange(len(contents)), self.targets[self.usable], seed)
        return self.usable[~held], self.usable[held]


def _pairs(pairs: Iterable[object]) -> Iterator[Row]:
    for index, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise TypeError(f"review {index} must be a (text, label) pair, not {pair!r:.40}")
        text, label = (
            "" if str(v) in ("None", "nan", "<NA>") and not isinstance(v, str) else v for v in pair
        )
        if not isinstance(text, str):
            raise TypeError(f"the text of review {index} must be a string, not {text!r:.40}")
        yield Row(None, text, str(label))


class _Spellings:
    """The distinct labels of a corpus as written, each with its first line."""

    def __init__(self, path: FilePath | None) -> None:
        self.path = path
        self.codes: dict[str, int] = {}
        self.lines: list[int | None] = []

    def code(self, row: Row) -> int:
        if row.label not in self.codes:
            if len(self.codes) == MAX_CLASSES:
                cause = (
                    f"there are over {MAX_CLASSES:,} different labels: is this the right column?"
                )
                raise InputError(cause, self.path, row.line)
            self.codes[row.label] = len(self.codes)
            self.lines.append(row.line)
        return self.codes[row.label]

    def classes(
        self, codes: Integers, has_text: np.typing.NDArray[np.bool_]
    ) -> tuple[Labels, Integers]:
        """The classes of the rows with text, and each row's class or -1."""
        rows = dict(
            zip(self.codes, np.bincount(codes[has_text], minlength=len(self.codes)), strict=True)
        )
        present = [spelling for spelling, count in rows.items() if count and spelling.strip()]
        numbers = [spelling for spelling in present if number(spelling) is not None]
        names = [s for s in present if number(s) is None and not marks_no_number(s)]
        # A stray word must not turn a scale of numbers into unordered names.
        if names and sum(rows[s] for s in names) * 10 < sum(rows[s] for s in numbers):
            cause = f"the label {names[0]!r:.60} is not a number, though nearly all others are"
            raise InputError(cause, self.path, self.lines[self.codes[names[0]]])
        labels = Labels.of(present if names else numbers)
        return labels, labels.indices(self.codes)[codes]
