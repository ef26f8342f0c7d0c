"""Tables as a stream of rows: CSV, TSV, JSON, Parquet, Excel, and data frames in memory."""

import json
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, TypeGuard

from pyopinion.errors import FilePath, InputError
from pyopinion.io import columns, delimited, files
from pyopinion.io.columns import Wanted
from pyopinion.io.files import Line, Stream
from pyopinion.io.records import Record, Records, of_array

HEADER_ROWS = 50  # the header is among the first so many rows
KEY_RECORDS = 1000  # JSON's wanted keys are among those of the first so many records

_BATCH_ROWS = 1024
_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson"}
_PARQUET = b"PAR1\x15"
_WORKBOOKS = (files.ZIP, b"\xd0\xcf\x11\xe0")
_JSON_OBJECT = re.compile(r'\s*\{\s*("|\}|$)')
_JSON_ARRAY = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*\[[\s\0]*(\{|\][\s\0]*$)")  # in any encoding
_MARKUP = re.compile(r"\s*<(\?xml\b|!doctype html|html\b)", re.IGNORECASE)


class Frame(Protocol):
    """A table or a column of pandas, Polars, Arrow or any library with Arrow's stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Source = FilePath | Frame
# The line (the row's number where there are no lines), and a value for each column.
Row = tuple[int, Sequence[Any]]


@dataclass(frozen=True)
class Table:
    path: FilePath | None  # None for a frame
    columns: list[str]
    chosen: list[int]  # the index of each wanted column
    rows: Iterator[Row]
    share_read: Callable[[], float] | None = None  # from 0 to 1, where the end is known
    late_keys: set[str] = field(default_factory=set)  # JSON keys met that are not columns

    def chosen_cells(self, row: Row) -> list[str]:
        line, values = row
        for index in self.chosen:
            if isinstance(values[index], list | dict):
                cause = f"{self.columns[index]!r} holds a list or an object, not one value"
                raise InputError(cause, self.path, line)
        return [cell_text(values[index]) for index in self.chosen]


def is_frame(source: object) -> TypeGuard[Frame]:
    return hasattr(source, "__arrow_c_stream__")


def cell_text(value: Any) -> str:
    """A value as a CSV file would spell it."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(value).removesuffix(".0")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def labelled_rows(
    source: Source, text: str | None = None, label: str | None = None, encoding: str | None = None
) -> Iterator[tuple[int, str, str]]:
    """Stream each row's line, text and label, with "" for a missing value."""
    with open_table(source, {"text": text, "label": label}, encoding=encoding) as table:
        for row in table.rows:
            row_text, row_label = table.chosen_cells(row)
            yield row[0], row_text, row_label.strip()


@contextmanager
def open_table(
    source: Source,
    wanted: Wanted,
    *,
    or_lines: bool = False,
    encoding: str | None = None,
    keys_until: str = "wanted",
) -> Iterator[Table]:
    """Open a table. With `or_lines`, a file that shows no sign of being one is a text a line.

    JSON's columns are the keys seen until the "wanted" ones are settled, until a pipe's first
    "pause", or until the "end".
    """
    if is_frame(source):
        yield _frame(source, wanted)
        return
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"expected a file's name or a data frame, not {source!r:.40}")
    with files.open_bytes(source) as stream:
        json_table = partial(_json_table, stream, wanted, source, keys_until)
        if stream.peek().startswith(_PARQUET):
            yield _parquet(stream, wanted, source)
        elif stream.peek().startswith(_WORKBOOKS):
            yield _workbook(stream, wanted, source)
        elif _JSON_ARRAY.match(stream.peek()):
            yield json_table(of_array(files.text_of(stream, source, encoding), source))
        else:
            suffix = Path(str(stream.name).lower()).suffix
            certain = not or_lines or suffix in _TABLE_SUFFIXES or any(wanted.values())
            lines = files.lines_of(stream, source, encoding)
            # A pipe's writer may await an answer to its first line, even a blank one.
            pauses = partial(files.pauses_after, stream)
            head = list(_until(lines, lambda n, text: text.strip() or (not certain and pauses(n))))
            first = head[-1][1] if head else ""
            if _MARKUP.match(first) and (certain or suffix in (".xml", ".html", ".xls")):
                raise InputError("this is XML or HTML: save the table as CSV or Excel", source)
            if _JSON_OBJECT.match(first) or "json" in suffix:
                table = json_table(files.json_objects(chain(head, lines), source))
            else:
                table = _text_table(head, lines, pauses, wanted, source, certain)
            yield replace(table, share_read=table.share_read or files.share_reader(stream))


def records_of(frame: Frame) -> Iterator[dict[str, Any]]:
    """Each row of a frame, with its lists and objects as Python's."""
    table = _frame(frame, {})
    return (dict(zip(table.columns, values, strict=True)) for _, values in table.rows)


def table_of_lines(lines: Iterable[Line], path: FilePath) -> Table:
    return Table(path, ["text"], [0], ((number, [text]) for number, text in lines))


def _until(lines: Iterator[Line], is_last: Callable[[int, str], object]) -> Iterator[Line]:
    for line in lines:
        yield line
        if is_last(*line):
            return


def _text_table(
    head: list[Line],
    lines: Iterator[Line],
    pauses_after: Callable[[int], bool],
    wanted: Wanted,
    path: FilePath,
    certain: bool,
) -> Table:
    """`head` ends with the first line that is not blank."""
    may_be_table = certain or delimited.read_top(head, wanted).header.several
    if head and may_be_table and not pauses_after(head[-1][0]):
        head += islice(_until(lines, lambda number, _: pauses_after(number)), HEADER_ROWS)
    top = delimited.read_top(head, wanted)
    if not certain and not top.is_surely_a_table():
        return table_of_lines(chain(head, lines), path)
    if not top.header.named and not columns.by_position(wanted):  # the pause came after a title
        head += islice(lines, max(HEADER_ROWS - len(head), 0))
        top = delimited.read_top(head, wanted)
    if not top.header.usual_width:
        raise InputError("the file is empty", path)
    row = top.header.row
    start = 0 if columns.by_position(wanted) else top.heights[row + 1]
    rows = delimited.records(chain(head[start:], lines), top, path, pauses_after)
    return _grid(top.rows[:row], (head[top.heights[row]][0], top.rows[row]), rows, wanted, path)


def _grid(
    title: list[list[str]], header: Row, rows: Iterable[Row], wanted: Wanted, path: FilePath
) -> Table:
    """A table from rows of cells, without its title, its blank rows and repeats of its header."""
    width = len(header[1])
    names = [cell_text(cell).strip() for cell in header[1]]
    if columns.by_position(wanted):
        names = [str(number + 1) for number in range(width)]
    repeat = None if width == 1 or columns.by_position(wanted) else header[1][1:]

    def is_blank(cells: Sequence[Any]) -> bool:
        return not any(cell_text(cell).strip() for cell in cells)

    def body() -> Iterator[Row]:
        for line, cells in rows:
            if len(cells) > width and not is_blank(cells[width:]):
                cause = f"the row has {len(cells)} cells and the header has {width}"
                raise InputError(f"{cause}: is a separator inside a text not quoted?", path, line)
            # A lone "" is how a table of one column writes an empty text.
            is_empty_text = width == 1 and cells == [""]
            is_repeat = cells[1:] == repeat and str(cells[0]).endswith(names[0])
            if is_empty_text or not (is_repeat or is_blank(cells)):
                yield line, [*cells[:width], *[""] * (width - len(cells))]

    chosen = columns.find(names, wanted, path, header[0])
    above = " ".join(" ".join(chain.from_iterable(title)).split())
    if above and above.strip(delimited.SEPARATORS) != "sep=" and not columns.by_position(wanted):
        note = InputError(f"what is above this header is left out: {above!r:.80}", path, header[0])
        warnings.warn(str(note), stacklevel=1)
    return Table(path, names, chosen, body())


def _json_table(
    stream: Stream, wanted: Wanted, path: FilePath, keys_until: str, found: Iterator[Record]
) -> Table:
    def enough(count: int, line: int, keys: Iterable[str]) -> bool:
        if keys_until == "wanted":
            may_stop = path == files.STDIN
        else:
            may_stop = keys_until == "pause" and files.pauses_after(stream, line)
        settled = keys_until == "wanted" and count == KEY_RECORDS
        return settled or (may_stop and columns.has_all(list(keys), wanted))

    seen = Records(found, enough)
    names = list(seen.keys) or [name or role for role, name in wanted.items()]
    chosen = columns.find(names, wanted, path, None)
    rows = seen.rows([names[index] for index in chosen], wanted, path)
    return Table(path, names, chosen, rows, late_keys=seen.late_keys)


def _of_length(table: Table, length: int) -> Table:
    reached = 0
    rows = ((reached := line, values) for line, values in table.rows)
    return replace(table, rows=rows, share_read=lambda: reached / length)


@contextmanager
def _reading_arrow(what: str, path: FilePath | None) -> Iterator[None]:
    import pyarrow  # type: ignore[import-untyped]

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"the {what} cannot be read: {error}", path) from None


def _arrow_table(
    names: list[str], batches: Iterable[Any], length: int, wanted: Wanted, path: FilePath | None
) -> Table:
    from pyarrow.types import is_temporal  # type: ignore[import-untyped]

    def rows() -> Iterator[Sequence[Any]]:
        with _reading_arrow("table" if path is None else "Parquet file", path):
            for batch in batches:
                # Python has no type for times in nanoseconds.
                arrays = [a.cast("string") if is_temporal(a.type) else a for a in batch.columns]
                yield from zip(*(array.to_pylist() for array in arrays), strict=True)

    chosen = columns.find(names, wanted, path, None)
    return _of_length(Table(path, names, chosen, enumerate(rows(), 1)), length)


def _parquet(stream: Stream, wanted: Wanted, path: FilePath) -> Table:
    from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]

    with _reading_arrow("Parquet file", path):
        file = ParquetFile(files.seekable(stream), buffer_size=1 << 20, pre_buffer=False)
        names, batches = file.schema_arrow.names, file.iter_batches(_BATCH_ROWS, use_threads=False)
    return _arrow_table(names, batches, file.metadata.num_rows, wanted, path)


def _frame(frame: Any, wanted: Wanted) -> Table:
    """One column by itself, such as a Series, is the text."""
    import pyarrow

    with _reading_arrow("table", None):
        try:
            values = pyarrow.chunked_array(frame)
        except (pyarrow.ArrowInvalid, pyarrow.ArrowTypeError):
            if not hasattr(frame, "astype"):
                raise
            # A column of pandas may mix words and numbers, as a file's can, and Arrow's may not.
            values = pyarrow.chunked_array(frame.astype("string"))
        if pyarrow.types.is_struct(values.type):
            table = pyarrow.table(values.flatten(), [field.name for field in values.type])
        else:
            table = pyarrow.table([values], [wanted.get("text") or "text"])
    return _arrow_table(table.column_names, table.to_batches(_BATCH_ROWS), len(table), wanted, None)


def _workbook(stream: Stream, wanted: Wanted, path: FilePath) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(files.seekable(stream))
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        read = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = {name: read(name).to_python(skip_empty_area=False) for name in shown}
    except (CalamineError, OSError) as error:
        raise InputError(f"cannot be read as an Excel workbook: {error}", path) from None
    grids = ((name, grid[:HEADER_ROWS]) for name, grid in sheets.items() if grid)
    tops = {name: [list(map(cell_text, row)) for row in grid] for name, grid in grids}
    if not tops:
        raise InputError("the workbook is empty", path)
    headers = {name: columns.find_header(top, wanted) for name, top in tops.items()}
    ranks = {name: (own.labelled, own.several, own.named) for name, own in headers.items()}
    name, *rivals = (sheet for sheet, rank in ranks.items() if rank == max(ranks.values()))
    if rivals and headers[name].named:
        cause = f"the sheets {[name, *rivals]} all hold such a table: save one by itself"
        raise InputError(cause, path)
    row = headers[name].row
    rows = list(enumerate(map(tuple, sheets[name]), 1))
    body = rows if columns.by_position(wanted) else rows[row + 1 :]
    return _of_length(_grid(tops[name][:row], rows[row], body, wanted, path), len(rows))
