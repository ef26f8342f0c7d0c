"""CSV and its kin: finding the separator and the header, and splitting records."""

import csv
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import NamedTuple

from pyopinion.errors import FilePath, InputError
from pyopinion.io import columns
from pyopinion.io.files import MAX_RECORD, Line

SEPARATORS = "\t,;|"

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))


class Top(NamedTuple):
    """A file's first lines, read with one separator."""

    header: columns.Header
    separator: str
    rows: list[list[str]]
    heights: list[int]  # the lines above each row, and above the end

    def is_surely_a_table(self) -> bool:
        """Whether its first row is a header, and not a text such as "Sorry,comment"."""
        if not self.header.several or any(map(any, self.rows[: self.header.row])):
            return False
        names, *below = filter(any, self.rows)
        if self.separator == "\t" or self.header.labelled or columns.matches(names, "id", "id"):
            return True
        # The last of many rows may be cut short.
        widths = {len(cells) for cells in below[: max(len(below) - 1, 10)]}
        return widths == {len(names)} and any(columns.width(cells) > 1 for cells in below)


def read_top(lines: Sequence[Line], wanted: columns.Wanted) -> Top:
    """The reading with the likeliest header."""
    readings = []
    for separator in SEPARATORS:
        reader = csv.reader((text + "\n" for _, text in lines), delimiter=separator)
        rows, heights = [], [0]
        with suppress(csv.Error):
            for cells in reader:
                rows.append(cells)
                heights.append(reader.line_num)
        readings.append(Top(columns.find_header(rows, wanted), separator, rows, heights))
    return max(readings, key=lambda top: top.header[:-1])


def records(
    lines: Iterator[Line], top: Top, path: FilePath, pauses_after: Callable[[int], bool]
) -> Iterator[tuple[int, list[str]]]:
    """Split lines into records, each with its first line's number."""
    names = top.rows[top.header.row]
    width = len(names)
    separator = top.separator if width > 1 else ","
    spaced = width > 1 and all(cell.startswith(" ") for cell in names[1:])
    reader = partial(csv.reader, delimiter=separator, skipinitialspace=spaced, strict=True)
    split = methodcaller("split", separator, -1 if width > 1 else 0)
    used: list[Line] = []  # by the record that is being read
    unread: deque[Line] = deque()

    def may_be_unquoted() -> bool:
        """Many TSV files quote nothing, and nor do many lists of texts: there a quote is text."""
        return (separator == "\t" or width == 1) and len(split(used[0][1])) == width

    def feed() -> Iterator[str]:
        while line := (unread.popleft() if unread else next(lines, None)):
            used.append(line)
            yield line[1] + "\n"
            if used and may_be_unquoted() and pauses_after(line[0]):
                return  # the writer awaits an answer, so no closing quote will come

    while True:
        try:
            for cells in reader(feed()):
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
            if not may_be_unquoted():
                cause = 'a quoted cell is not closed, or a quote inside it is not doubled ("")'
                raise InputError(cause, path, used[0][0]) from None
        yield used[0][0], split(used[0][1])
        unread.extendleft(reversed(used[1:]))
        used.clear()
