"""Writing predictions in one of the formats."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TextIO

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
    writers: dict[str, Callable[[], Iterable[str]]] = {
        "jsonl": lambda: data.json_lines(records),
        "json": lambda: data.json_array(data.json_lines(records)),
        "csv": lambda: data.csv_lines(records, renderer, columns),
        "html": lambda: report.html_parts(records, renderer, name),
    }
    if form == "text":
        write_lines(map(renderer.styled, records), out)
    else:
        own = partial(renderer.own_format, form, records, columns)
        write_parts(writers.get(form, own)(), out)


def write_lines(lines: Iterable[Iterable[Styled]], out: TextIO) -> None:
    colour = out.isatty() and not os.environ.get("NO_COLOR")
    out.writelines(terminal.text_line(line, colour) for line in lines)


def write_parts(parts: Iterable[str], out: TextIO) -> None:
    if out.isatty():
        parts = (terminal.printable(part.replace("\r\n", "\n")) for part in parts)
    out.writelines(parts)
