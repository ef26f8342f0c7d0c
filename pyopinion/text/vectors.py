"""Word vectors: word2vec binary and text, GloVe and fastText .vec, gzipped or not."""

import codecs
import io
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from pyopinion.errors import FilePath, InputError
from pyopinion.text.files import open_bytes

MAX_WIDTH = 10_000
MAX_WORD_BYTES = 10_000
_MAX_LINE_BYTES = MAX_WORD_BYTES + 32 * MAX_WIDTH
_FASTTEXT_MODEL = b"\xba\x16\x4f\x2f"
_HEADER = re.compile(rb"\s*(\d{1,12})[ \t]+(\d{1,12})\s*")
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_DECIMALS = re.compile(rb"( -?\d+\.\d{3,}\S*)+$")

# The line (None in a binary file), the word, and its numbers still unparsed.
_Entry = tuple[int | None, bytes, bytes]


@dataclass(frozen=True)
class Vectors:
    """Distinct words in the file's order, and a float32 row for each."""

    words: list[str]
    matrix: NDArray[np.float32]


def read_vectors(path: FilePath, wanted: Container[str] = (), first: int = 500_000) -> Vectors:
    """Stream a vector file, keeping its `first` words and any later ones in `wanted`.

    Such files list frequent words first. Of duplicates the first is kept.
    """
    words: dict[str, None] = {}
    values = bytearray()
    with open_bytes(path) as stream:
        count, width, entries = _entries(stream, path)
        seen = 0
        for seen, (line, spelling, numbers) in enumerate(entries, 1):
            word = spelling.decode(errors="replace")  # word2vec cuts long words mid-character
            if (seen <= first or word in wanted) and word not in words:
                words[word] = None
                values += numbers if line is None else _parse(numbers, width, path, line)
    if count is not None and seen != count:
        fault = "is truncated" if seen < count else "is damaged"
        raise InputError(f"the file {fault}: it announces {count:,} vectors and has {seen:,}", path)
    if not seen:
        raise InputError("the file holds no vectors", path)
    vectors = Vectors(list(words), np.frombuffer(values, "<f4").reshape(-1, width))
    with np.errstate(all="ignore"):
        finite = np.isfinite(vectors.matrix.sum(axis=1))
    if not finite.all():
        raise InputError(f"the vector of {vectors.words[finite.argmin()]!r} is not finite", path)
    return vectors


def _entries(stream: io.BufferedReader, path: FilePath) -> tuple[int | None, int, Iterator[_Entry]]:
    """The announced number of vectors, their width, and the entries."""
    opening = stream.readline(_MAX_LINE_BYTES).removeprefix(codecs.BOM_UTF8)
    if opening.startswith(_FASTTEXT_MODEL):
        raise InputError("this is a fastText model; use the .vec file that comes with it", path)
    header = _HEADER.fullmatch(opening)
    width = int(header[2]) if header else _trailing_numbers(opening)
    if not 0 < width <= MAX_WIDTH:
        cause = f"expected 'COUNT WIDTH', or a word and 1 to {MAX_WIDTH:,} numbers"
        raise InputError(f"not a file of word vectors: {cause}", path, 1)
    if not header:
        return None, width, _text_entries(opening, stream, width, path, 1)
    opening = stream.readline(_MAX_LINE_BYTES)
    if _trailing_numbers(opening) >= min(width, 3):
        return int(header[1]), width, _text_entries(opening, stream, width, path, 2)
    return int(header[1]), width, _binary_entries(opening, stream, width, path)


def _trailing_numbers(line: bytes) -> int:
    fields = line.split()[:0:-1]
    return next((i for i, field in enumerate(fields) if not _NUMBER.fullmatch(field)), len(fields))


def _text_entries(
    opening: bytes, stream: io.BufferedReader, width: int, path: FilePath, start: int
) -> Iterator[_Entry]:
    lines = chain([opening], iter(lambda: stream.readline(_MAX_LINE_BYTES), b""))
    for number, line in enumerate(lines, start):
        if len(line) == _MAX_LINE_BYTES:
            raise InputError(f"the line is over {_MAX_LINE_BYTES:,} bytes", path, number)
        line = line.rstrip().replace(b"\t", b" ")
        if line.count(b" ") == width:
            word, _, numbers = line.partition(b" ")
            yield number, word, numbers
        elif line:
            word, *fields = line.rsplit(None, width)
            if len(fields) == width - 1 and line.startswith(b" "):  # the word is white space
                word, fields = b" ", [word, *fields]
            if len(fields) < width or _DECIMALS.search(word):
                found = _trailing_numbers(line)
                raise InputError(f"expected {width} numbers, found {found}", path, number)
            yield number, word, b" ".join(fields)


def _parse(numbers: bytes, width: int, path: FilePath, line: int) -> bytes:
    try:
        return np.loadtxt([numbers], "<f4", comments=None).reshape(width).tobytes()
    except ValueError:
        raise InputError(f"expected a word and {width} numbers", path, line) from None


def _binary_entries(
    block: bytes, stream: io.BufferedReader, width: int, path: FilePath
) -> Iterator[_Entry]:
    size = 4 * width
    while True:
        more = stream.read(1 << 20)
        block += more
        start = 0
        while 0 <= (space := block.find(b" ", start)) < len(block) - size:
            word = block[start:space].lstrip(b"\n")
            start = space + 1 + size
            yield None, word, block[space + 1 : start]
        block = block[start:]
        if len(block) > MAX_WORD_BYTES + size:
            raise InputError(f"a word is over {MAX_WORD_BYTES:,} bytes: the file is damaged", path)
        if not more:
            break
    if block.strip():
        raise InputError("the file is truncated: it ends inside a vector", path)
