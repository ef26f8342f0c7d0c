"""Labelled reviews from a file or folder, in whichever format it has."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pyopinion.errors import FilePath, InputError
from pyopinion.io.files import read_lines, read_text
from pyopinion.io.tables import Source, labelled_rows

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)")
_FASTTEXT_LINE = re.compile(r"^\s*__label__|\s__label__[^\s\"]+\s*$")
_AUTHORS_LINE = re.compile(r"[^\t]+\t\t[^\t]+\t\t([^\t]*)(?:\t\t(.*))?", re.DOTALL)
_UNLABELLED_FOLDER = "unsup"  # beside pos and neg in the IMDB download


class Row(NamedTuple):
    """A missing text or label is ""."""

    line: int | None
    text: str
    label: str


def read_rows(
    source: Source, text: str | None = None, label: str | None = None, encoding: str | None = None
) -> Iterator[Row]:
    """Stream a corpus. `text` and `label` name a table's columns."""
    path = source if isinstance(source, str | os.PathLike) else None
    opening = "" if path is None else _first_line(Path(path), encoding)
    if path is not None and Path(path).is_dir():
        rows = _folders(Path(path), encoding)
    elif path is not None and _FASTTEXT_LINE.search(opening):
        rows = _fasttext_lines(path, encoding)
    elif path is not None and (match := _AUTHORS_LINE.fullmatch(opening)) and match[2]:
        rows = _authors_lines(path, encoding)
    else:
        return map(Row._make, labelled_rows(source, text, label, encoding))
    if text is not None or label is not None:
        raise InputError("this is not a table, so it has no text or label column to choose", path)
    return rows


def _first_line(path: Path, encoding: str | None) -> str:
    """Empty for a binary table, and for a pipe, which can be read only once."""
    try:
        lines = read_lines(path, encoding) if path.is_file() else ()
        return next((line for _, line in lines if line.strip()), "")
    except InputError:
        return ""


def _fasttext_lines(path: FilePath, encoding: str | None) -> Iterator[Row]:
    for number, line in read_lines(path, encoding):
        labels = set(_FASTTEXT_LABEL.findall(line))
        if len(labels) > 1:
            raise InputError(f"a review has one label, and this has {len(labels)}", path, number)
        if line.strip():
            yield Row(number, _FASTTEXT_LABEL.sub("", line).strip(), "".join(labels))


def _authors_lines(path: FilePath, encoding: str | None) -> Iterator[Row]:
    """The tokeniser takes <sssss> as the end of a sentence."""
    for number, line in read_lines(path, encoding):
        if match := _AUTHORS_LINE.fullmatch(line):
            yield Row(number, match[2] or "", match[1])
        elif line.strip():
            cause = "expected user, product, rating and text, with two tabs between them"
            raise InputError(cause, path, number)


def _visible(folder: Path) -> list[Path]:
    clutter = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(clutter))


def _folders(root: Path, encoding: str | None) -> Iterator[Row]:
    advice = "expected a folder for each class, with a text file for each review"
    classes = [e for e in _visible(root) if e.is_dir() and e.name != _UNLABELLED_FOLDER]
    if not classes:
        raise InputError(f"{advice}, and found no folders", root)
    for folder in classes:
        for file in _visible(folder):
            if file.is_dir():
                raise InputError(f"{advice}, and found the further folder {file.name}", folder)
            yield Row(None, read_text(file, encoding), folder.name)
