"""The MPQA folder of Irsoy and Cardie, with its ten folds."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pyopinion.errors import FilePath, InputError
from pyopinion.io.files import read_text
from pyopinion.spans.formats.conll import parse_conll
from pyopinion.spans.types import Example, Sentence

FOLDS = 10


class Fold(NamedTuple):
    train: Sequence[Example]
    dev: Sequence[Example]
    test: Sequence[Example]


class Mpqa:
    def __init__(self, folder: FilePath, encoding: str | None = None) -> None:
        self.folder, self.encoding = Path(folder), encoding
        dse_path, ese_path, index_path = (
            self.folder / name for name in ("dse.txt", "ese.txt", "sentenceid.txt")
        )
        if not dse_path.exists():
            raise InputError(
                "a folder must hold brat's .ann files or MPQA, and has no dse.txt", folder
            )
        dse = parse_conll(read_text(dse_path, encoding), dse_path, "DSE")
        ese = parse_conll(read_text(ese_path, encoding), ese_path, "ESE")
        documents = _last_fields(index_path, encoding)
        if [sentence.tokens for sentence in dse] != [sentence.tokens for sentence in ese]:
            raise InputError("dse.txt and ese.txt do not hold the same sentences", folder)
        if len(documents) != len(dse):
            cause = f"it lists {len(documents):,} sentences, and dse.txt has {len(dse):,}"
            raise InputError(cause, index_path)
        self.sentences = [
            Sentence(first.tokens, tuple(sorted(first.spans + second.spans)), document)
            for first, second, document in zip(dse, ese, documents, strict=True)
        ]

    def fold(self, number: int | None) -> Fold:
        """Dev is the listed documents that are in neither train nor test."""
        if number not in range(FOLDS):
            given = "" if number is None else f", not {number}"
            raise InputError(f"an MPQA folder needs a --fold from 0 to {FOLDS - 1}{given}")
        names = (f"filelist_train{number}", f"filelist_test{number}", "doclist.mpqaOriginalSubset")
        paths = (self.folder / "datasplit" / name for name in names)
        train, test, listed = (set(_last_fields(path, self.encoding)) for path in paths)
        splits = (train, listed - train - test, test)
        return Fold(*([s for s in self.sentences if s.document in split] for split in splits))


def _last_fields(path: Path, encoding: str | None) -> list[str]:
    return [line.split()[-1] for line in read_text(path, encoding).split("\n") if line.strip()]
