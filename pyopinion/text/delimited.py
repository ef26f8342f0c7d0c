"""CSV and its kin: finding the separator and the header, and splitting records."""

import csv
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyopinion.errors import FilePath, InputError
from pyopinion.text import columns
from pyopinion.text.files import MAX_RECORD, Line

SEPARATORS = "\t,;|"

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))


@dataclass(frozen=True)
class Header:
    """A line read as a table's first, with one of the separators."""

    index: int  # among the lines looked at
    separator: str
    cells: list[str]
    height: int  # in lines


def readings(lines: Sequence[Line]) -> Iterator[Header]:
    """Each line that is not blank, split in each way."""
    texts = [text + "\n" for _, text in lines]
    for index, text in enumerate(texts):
        for separator in SEPARATORS if text.strip() else ():
            reader = csv.reader(texts[index:], delimiter=separator)
            try:
                yield Header(index, separator, next(reader), reader.line_num)
            except csv.Error:
                continue


def find_header(lines: Sequence[Line], wanted: columns.Wanted) -> Header | None:
    """The line that names the wanted columns, or else the first as wide as most lines."""
    options = list(readings(lines))
    if not options:
        return None
    best = max(
        options, key=lambda h: (columns.header_rank(h.cells, wanted), -h.index, len(h.cells))
    )
    if columns.has_all(best.cells, wanted) and not columns.by_position(wanted):
        return best
    shapes = Counter((h.separator, len(h.cells)) for h in options)
    return max(options, key=lambda h: (len(h.cells) > 1) * shapes[h.separator, len(h.cells)])


def records(
    lines: Iterator[Line], header: Header, path: FilePath
) -> Iterator[tuple[int, list[str]]]:
    """Split lines into records, each with its first line's number."""
    width = len(header.cells)
    separator = header.separator if width > 1 else ","
    spaced = width > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    # Many TSV files quote nothing, and nor do many lists of texts: there a quote is text.
    literal_quotes = separator == "\t" or width == 1
    used: list[Line] = []
    unread: deque[Line] = deque()

    def feed() -> Iterator[str]:
        while line := (unread.popleft() if unread else next(lines, None)):
            used.append(line)
            yield line[1] + "\n"

    def split(line: str) -> list[str]:
        return line.split(separator) if width > 1 else [line]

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
