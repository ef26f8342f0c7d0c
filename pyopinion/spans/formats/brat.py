"""brat's standoff format: a .txt file, and its spans in an .ann file of the same name."""

import re
from pathlib import Path

from pyopinion.errors import InputError
from pyopinion.io.files import read_lines, read_text
from pyopinion.spans.formats.marks import Mark, Marked

_SPAN = re.compile(r"T\S*\t(\S+) (\d{1,12} \d{1,12}(?:;\d{1,12} \d{1,12})*)(?:\t(.*))?")
_OTHER = re.compile(r"[REAMN#*]\S*\t|\s*$")  # relations, events, attributes and notes


def annotation_files(path: Path) -> list[Path]:
    """Those that `path` stands for, if any: itself, its twin, or all in a folder."""
    if path.is_dir():
        return sorted(path.rglob("[!.]*.ann"))
    if path.suffix == ".ann" or (path.suffix == ".txt" and path.with_suffix(".ann").is_file()):
        return [path.with_suffix(".ann")]
    return []


def read_brat(path: Path, encoding: str | None) -> Marked:
    marks = []
    for number, line in read_lines(path, encoding):
        if match := _SPAN.fullmatch(line):
            pieces = [piece.split() for piece in match[2].split(";")]
            stated = match[3] if len(pieces) == 1 else None
            marks += [Mark(int(start), int(end), match[1], stated) for start, end in pieces]
        elif not _OTHER.match(line):
            cause = "expected an id, a tab, and a label with offsets, as in 'T1\\tOPINION 4 9'"
            raise InputError(cause, path, number)
    text = read_text(path.with_suffix(".txt"), encoding, own_ends=True)
    return Marked(text, marks, path.name, str(path.with_suffix("")))
