"""Word vectors: word2vec binary and text, GloVe and fastText .vec, compressed or not."""

import codecs
import io
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from pyopinion.errors import FilePath, InputError
from pyopinion.io.files import open_bytes

MAX_WIDTH = 10_000
MAX_WORD_BYTES = 10_000
_MAX_LINE_BYTES = MAX_WORD_BYTES + 32 * MAX_WIDTH
_BLOCK_VALUES = 1 << 19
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
    """What `vector_blocks` yields, in one piece."""
    words: list[str] = []
    values = bytearray()
    for block in vector_blocks(path, wanted, first):
        words += block.words
        values += block.matrix.data
        width = block.matrix.shape[1]
    return Vectors(words, np.frombuffer(values, np.float32).reshape(-1, width))


def vector_blocks(
    path: FilePath, wanted: Container[str] = (), first: int = 500_000
) -> Iterator[Vectors]:
    """Stream a file's `first` words, and any later ones in `wanted`, in one or more blocks.

    Such files list frequent words first. Of duplicates the first is kept.
    """
    kept: set[str] = set()
    block: dict[str, _Entry] = {}
    with open_bytes(path) as stream:
        count, width, entries = _entries(stream, path)
        seen = 0
        for seen, entry in enumerate(entries, 1):
            word = entry[1].decode(errors="replace")  # word2vec cuts long words mid-character
            if (seen <= first or word in wanted) and word not in kept:
                if len(block) * width >= _BLOCK_VALUES:
                    yield _parse_block(block, width, path)
                    block = {}
                kept.add(word)
                block[word] = entry
    if count is not None and seen != count:
        fault = "is truncated" if seen < count else "is damaged"
        raise InputError(f"the file {fault}: it announces {count:,} vectors and has {seen:,}", path)
    if not seen:
        raise InputError("the file holds no vectors", path)
    yield _parse_block(block, width, path)


def _parse_block(block: dict[str, _Entry], width: int, path: FilePath) -> Vectors:
    words, entries = list(block), list(block.values())
    if entries and entries[0][0] is not None:
        matrix = _parse_text(entries, width, path)
    else:
        matrix = np.frombuffer(bytearray().join(entry[2] for entry in entries), np.float32)
    matrix = matrix.reshape(-1, width)
    if not (finite := np.isfinite(matrix).all(axis=1)).all():
        index = finite.argmin()
        raise InputError(f"the vector of {words[index]!r} is not finite", path, entries[index][0])
    return Vectors(words, matrix)


def _parse_text(entries: list[_Entry], width: int, path: FilePath) -> NDArray[np.float32]:
    try:
        matrix = np.loadtxt([entry[2] for entry in entries], np.float32, comments=None)
        return matrix.reshape(len(entries), width)
    except ValueError:
        if len(entries) > 1:  # find the line
            for entry in entries:
                _parse_text([entry], width, path)
        raise InputError(f"expected a word and {width} numbers", path, entries[0][0]) from None


def _entries(stream: io.BufferedReader, path: FilePath) -> tuple[int | None, int, Iterator[_Entry]]:
    """The announced number of vectors, their width, and the entries."""
    opening = stream.readline(_MAX_LINE_BYTES).removeprefix(codecs.BOM_UTF8)
    if opening.startswith(_FASTTEXT_MODEL):
        raise InputError("this is a fastText model; use the .vec file that comes with it", path)
    if b"\r" in opening.rstrip() and b"\0" not in opening:
        raise InputError("lines of word vectors must end with LF or CRLF, not CR alone", path, 1)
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
