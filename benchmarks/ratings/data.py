"""The splits, tokens and skip-gram vectors that every ratings benchmark shares."""

import argparse
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pyopinion.ratings import embedding, words
from pyopinion.ratings.corpus import Corpus
from pyopinion.ratings.formats import read_rows
from pyopinion.ratings.labels import number
from pyopinion.text.tokens import tokenize
from pyopinion.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Part:
    texts: list[str]
    ratings: NDArray[np.float64]

    @classmethod
    def read(cls, path: Path) -> "Part":
        rows = [row for row in read_rows(path) if row.text.strip()]
        return cls([row.text for row in rows], np.array([number(row.label) for row in rows]))

    def take(self, indices: NDArray[np.int64]) -> "Part":
        return Part([self.texts[index] for index in indices], self.ratings[indices])

    @property
    def pairs(self) -> list[tuple[str, float]]:
        return list(zip(self.texts, self.ratings.tolist(), strict=True))

    @cached_property
    def tokens(self) -> list[list[str]]:
        forms = Vocabulary()
        tokens = tokenize(self.texts, forms, grow=True, lowercase=True)
        ends = tokens.sentence_lengths.cumsum()[tokens.sentence_counts.cumsum() - 1]
        return [
            d.tolist() for d in np.split(np.array(forms.words(), object)[tokens.ids], ends[:-1])
        ]


class Data:
    """A corpus without a dev file gets the tenth that `train` holds out under seed 0.

    With `size`, only that many training documents are kept. Smaller samples lie within larger ones.
    """

    def __init__(self, folder: Path, work: Path, size: int | None = None) -> None:
        self.work = work / folder.name / str(size or "")
        self.work.mkdir(parents=True, exist_ok=True)
        self.files = {path.name.split(".")[0]: path for path in folder.iterdir()}
        self.train, self.test = (Part.read(self.files[name]) for name in ("train", "test"))
        if "dev" in self.files:
            self.dev = Part.read(self.files["dev"])
        else:
            corpus = Corpus.read(self.train.pairs, Vocabulary(), grow=True)
            self.train, self.dev = map(self.train.take, corpus.hold_out(seed=0))
        if size:
            order = np.random.default_rng(0).permutation(len(self.train.texts))
            self.train = self.train.take(order[:size])

    @cached_property
    def vectors(self) -> Path:
        """The vectors that `train` would learn, kept in a file so that they are learned once."""
        path = self.work / "skip-gram.bin"
        if not path.exists():
            seen = Vocabulary()
            corpus = Corpus.read(self.train.pairs, seen, grow=True)
            documents, chosen = corpus.documents, corpus.usable
            known = words.frequent_words(seen, words.count_words(documents, chosen, len(seen)))
            words.renumber(documents, known.lookup(seen.words()))
            counts = words.count_words(documents, chosen, len(known))
            matrix = embedding.skip_gram_vectors(documents, chosen, counts, 200, seed=0)
            rows = [
                w.encode() + b" " + v.tobytes() for w, v in zip(known.words(), matrix, strict=True)
            ]
            path.write_bytes(b"\n".join([b"%d 200" % (len(rows) - 1), *rows[1:]]))
        return path


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("corpus", type=Path, help="a folder with train.*, test.* and perhaps dev.*")
    parser.add_argument(
        "--work", type=Path, default=Path("build/ratings"), help="for results and models"
    )
    return parser
