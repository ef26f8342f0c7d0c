"""Writing predictions in one of the formats."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from pyopinion.errors import InputError
from pyopinion.output import data, report, terminal
from pyopinion.output.renderer import Record, Renderer, Styled


def write_records(
    records: Iterable[Record],
    renderer: Renderer[Any],
    out: TextIO,
    form: str,
    name: str,
    columns: Sequence[str],
) -> None:
    """Stream the records of the input that has this `name` and these `columns`."""
    parts: Iterable[str]
    match form:
        case "text":
            write_lines(map(renderer.styled, records), out)
            return
        case "jsonl":
            parts = data.json_lines(records)
        case "json":
            parts = data.json_array(records)
        case "csv":
            parts = data.csv_lines(records, renderer, columns)
        case "html":
            parts = report.html_parts(records, renderer, name)
        case _ if form in renderer.own_formats():
            parts = renderer.own_formats()[form](records, columns)
        case _:
            raise InputError(f"{renderer.title.lower()} cannot be written as {form}")
    write_parts(parts, out)


def write_lines(lines: Iterable[Iterable[Styled]], out: TextIO) -> None:
    colour = out.isatty() and not os.environ.get("NO_COLOR")
    out.writelines(terminal.text_line(line, colour) for line in lines)


def write_parts(parts: Iterable[str], out: TextIO) -> None:
    if out.isatty():
        parts = (terminal.printable(part.replace("\r\n", "\n")) for part in parts)
    out.writelines(parts)
