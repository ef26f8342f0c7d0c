"""CSV and its kin: finding the separator and the header, and splitting records."""

import csv
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import methodcaller
from typing import NamedTuple

from pyopinion.errors import FilePath, InputError
from pyopinion.io import columns
from pyopinion.io.files import MAX_RECORD, Line

SEPARATORS = "\t,;|"

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))


class Header(NamedTuple):
    """A line read as a table's first, with one of the separators."""

    index: int  # among the lines looked at
    separator: str
    cells: list[str]
    height: int  # in lines


def _readings(lines: Sequence[Line], separator: str) -> Iterator[Header]:
    texts = [text + "\n" for _, text in lines]
    for index, text in enumerate(texts):
        if text.strip():
            reader = csv.reader(texts[index:], delimiter=separator)
            with suppress(csv.Error):
                yield Header(index, separator, next(reader), reader.line_num)


def find_header(lines: Sequence[Line], wanted: columns.Wanted) -> tuple[int, Header | None]:
    """The line that names the wanted columns, with its rank; else the first as wide as most."""
    readings = [list(_readings(lines, separator)) for separator in SEPARATORS]
    if not all(readings):
        return 0, None
    named = []
    for options in readings:
        rank, index = columns.likeliest_header([option.cells for option in options], wanted)
        named.append((rank, options[index]))
    rank, best = max(named, key=lambda pair: (pair[0], -pair[1].index, len(pair[1].cells)))
    wide = [
        option for options in readings for option in options if columns.filled(option.cells) > 1
    ]
    shapes = Counter((option.separator, len(option.cells)) for option in wide)
    if rank < 2 and wide:
        usual = max(wide, key=lambda option: shapes[option.separator, len(option.cells)])
        share = shapes[usual.separator, len(usual.cells)] / len(readings[0])
        if share > (1 / 2 if rank else 1 / 4):  # a text of several lines dilutes the share
            return 0, usual
    return (rank, best) if rank else (0, readings[0][0])


def records(
    lines: Iterator[Line], header: Header, path: FilePath
) -> Iterator[tuple[int, list[str]]]:
    """Split lines into records, each with its first line's number."""
    width = len(header.cells)
    separator = header.separator if width > 1 else ","
    spaced = width > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    # Many TSV files quote nothing, and nor do many lists of texts: there a quote is text.
    literal_quotes = separator == "\t" or width == 1
    split = methodcaller("split", separator, -1 if width > 1 else 0)
    used: list[Line] = []
    unread: deque[Line] = deque()

    def feed() -> Iterator[str]:
        while line := (unread.popleft() if unread else next(lines, None)):
            used.append(line)
            yield line[1] + "\n"

    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=separator, skipinitialspace=spaced, strict=True
            ):
                rows_of_their_own = (len(split(text)) == width for _, text in used if text)
                if len(used) > 1 and separator == "\t" and all(rows_of_their_own):
                    break
                yield used[0][0], [used[0][1]] if width == 1 < len(cells) else cells
                used.clear()
            else:
                return
        except csv.Error as error:
            if "limit" in str(error) and (width == 1 or separator != "\t"):
                cause = f"a cell is over {MAX_RECORD:,} characters, or its quote is never closed"
                raise InputError(cause, path, used[0][0]) from None
            if not literal_quotes or len(split(used[0][1])) != width:
                cause = 'a quoted cell is not closed, or a quote inside it is not doubled ("")'
                raise InputError(cause, path, used[0][0]) from None
        yield used[0][0], split(used[0][1])
        unread.extendleft(reversed(used[1:]))
        used.clear()
