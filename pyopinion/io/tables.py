"""Tables as a stream of rows: CSV, TSV, JSON lines, a JSON array, Parquet and Excel."""

import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pyopinion.errors import FilePath, InputError
from pyopinion.io import columns, delimited, files
from pyopinion.io.columns import Wanted
from pyopinion.io.files import Line

HEADER_ROWS = 50  # the header is among the first so many rows
KEY_RECORDS = 1000  # JSON's columns are the keys of the first so many records

_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson"}
_PARQUET = b"PAR1\x15"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_OBJECT = re.compile(r'\s*\{\s*("|\}|$)')
_JSON_ARRAY = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*\[[\s\0]*(\{|\][\s\0]*$)")  # in any encoding

# The line (in Parquet and a JSON array, the row's number), and a value for each column.
Row = tuple[int, Sequence[Any]]


@dataclass(frozen=True)
class Table:
    path: FilePath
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
    path: FilePath, text: str | None = None, label: str | None = None
) -> Iterator[tuple[int, str, str]]:
    """Stream each row's line, text and label, with "" for a missing value."""
    with open_table(path, {"text": text, "label": label}) as table:
        for row in table.rows:
            row_text, row_label = table.chosen_cells(row)
            yield row[0], row_text, row_label.strip()


@contextmanager
def open_table(path: FilePath, wanted: Wanted, *, or_lines: bool = False) -> Iterator[Table]:
    """Open a table. With `or_lines`, a file that shows no sign of being one is a text a line."""
    with files.open_bytes(path) as stream:
        if stream.peek().startswith(_PARQUET):
            yield _parquet(stream, wanted, path)
        elif stream.peek().startswith(_WORKBOOKS):
            yield _workbook(stream, wanted, path)
        elif _JSON_ARRAY.match(stream.peek()):
            yield _json_table(_json_array(files.text_of(stream, path), path), wanted, path)
        else:
            table = _text_table(files.lines_of(stream, path), wanted, path, or_lines)
            yield replace(table, share_read=files.share_reader(stream))


def table_of_lines(lines: Iterable[Line], path: FilePath) -> Table:
    return Table(path, ["text"], [0], ((number, [text]) for number, text in lines))


def _text_table(lines: Iterator[Line], wanted: Wanted, path: FilePath, or_lines: bool) -> Table:
    head = []
    for line in lines:
        head.append(line)
        if line[1].strip():
            break
    first = head[-1][1] if head else ""
    suffix = Path(str(path).lower().removesuffix(".gz")).suffix
    certain = not or_lines or suffix in _TABLE_SUFFIXES or any(wanted.values())
    if _JSON_OBJECT.match(first) or "json" in suffix:
        return _json_table(files.json_objects(chain(head, lines), path), wanted, path)
    is_header = delimited.find_header(head[-1:], wanted)[0] > 1
    if not certain and not is_header:
        return table_of_lines(chain(head, lines), path)
    if not (is_header and path == files.STDIN):  # a pipe's next line may be long in coming
        head += islice(lines, HEADER_ROWS)
    _, header = delimited.find_header(head, wanted)
    if header is None:
        raise InputError("the file is empty", path)
    start = 0 if columns.by_position(wanted) else header.index + header.height
    rows = delimited.records(chain(head[start:], lines), header, path)
    return _grid((head[header.index][0], header.cells), rows, wanted, path)


def _grid(header: Row, rows: Iterable[Row], wanted: Wanted, path: FilePath) -> Table:
    """A table from rows of cells, without its blank rows and repeats of its header."""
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

    return Table(path, names, columns.find(names, wanted, path, header[0]), body())


def _json_array(text: str, path: FilePath) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, record in enumerate(files.parse_json(text, path), 1):
        if not isinstance(record, dict):
            raise InputError(f"item {number} of the array is not a JSON object", path)
        yield number, record


def _json_table(
    records: Iterator[tuple[int, dict[str, Any]]], wanted: Wanted, path: FilePath
) -> Table:
    head = []
    keys: dict[str, Any] = {}
    for numbered in islice(records, KEY_RECORDS):
        head.append(numbered)
        keys |= numbered[1]
        if path == files.STDIN and columns.has_all(list(keys), wanted):
            break
    names = list(keys) if head else [name or role for role, name in wanted.items()]
    late_keys: set[str] = set()

    def rows() -> Iterator[Row]:
        for line, record in chain(head, records):
            if not record.keys() <= keys.keys():
                late_keys.update(record.keys() - keys.keys())
            yield line, [record.get(name) for name in names]

    return Table(path, names, columns.find(names, wanted, path, None), rows(), late_keys=late_keys)


def _of_length(table: Table, length: int) -> Table:
    reached = 0
    rows = ((reached := line, values) for line, values in table.rows)
    return replace(table, rows=rows, share_read=lambda: reached / length)


def _seekable(stream: io.BufferedReader) -> io.BufferedIOBase:
    plain_file = isinstance(stream.raw, io.FileIO) and stream.seekable()
    return stream if plain_file else io.BytesIO(stream.read())


def _parquet(stream: io.BufferedReader, wanted: Wanted, path: FilePath) -> Table:
    import pyarrow  # type: ignore[import-untyped]
    import pyarrow.parquet  # type: ignore[import-untyped]
    from pyarrow.types import is_temporal  # type: ignore[import-untyped]

    @contextmanager
    def reading() -> Iterator[None]:
        try:
            yield
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InputError(f"the Parquet file cannot be read: {error}", path) from None

    def rows() -> Iterator[Sequence[Any]]:
        with reading():
            for batch in file.iter_batches(1024, use_threads=False):
                # Python has no type for times in nanoseconds.
                arrays = [a.cast("string") if is_temporal(a.type) else a for a in batch]
                yield from zip(*(array.to_pylist() for array in arrays), strict=True)

    with reading():
        file = pyarrow.parquet.ParquetFile(_seekable(stream), buffer_size=1 << 20, pre_buffer=False)
        names = file.schema_arrow.names
    table = Table(path, names, columns.find(names, wanted, path, None), enumerate(rows(), 1))
    return _of_length(table, file.metadata.num_rows)


def _workbook(stream: io.BufferedReader, wanted: Wanted, path: FilePath) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(_seekable(stream))
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        }
    except (CalamineError, OSError) as error:
        raise InputError(f"cannot be read as an Excel workbook: {error}", path) from None
    headers = {}  # by sheet: the rank and the index of its likeliest header
    for name, grid in sheets.items():
        if top := [[cell_text(cell) for cell in row] for row in grid[:HEADER_ROWS]]:
            rank, index = columns.likeliest_header(top, wanted)
            fullest = max(top, key=columns.filled)
            is_header = rank > 1 or (rank == 1 and columns.filled(fullest) == 1)
            headers[name] = (rank, index) if is_header else (0, top.index(fullest))
    if not headers:
        raise InputError("the workbook is empty", path)
    name = max(headers, key=lambda sheet: headers[sheet][0])
    rank, index = headers[name]
    if rank > 0 and len(rivals := [s for s in headers if headers[s][0] == rank]) > 1:
        raise InputError(f"the sheets {rivals} all hold such a table: save one by itself", path)
    rows = enumerate(map(tuple, sheets[name]), 1)
    start = 0 if columns.by_position(wanted) else index + 1
    table = _grid((index + 1, tuple(sheets[name][index])), islice(rows, start, None), wanted, path)
    return _of_length(table, len(sheets[name]))
