"""Predicting a table, and writing the result in one of the formats."""

import os
import select
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from pyopinion.io.files import STDIN
from pyopinion.io.tables import Table
from pyopinion.model import Model, chunks
from pyopinion.output import data, report, terminal
from pyopinion.output.records import Record, Source
from pyopinion.training.progress import advance, progress_bar


def write_predictions(
    model: Model[Any], table: Table, out: TextIO, form: str, explain: bool = False
) -> None:
    """Stream a prediction for each row, in order, as "jsonl", "csv", "conll", "text" or "html"."""
    explain = explain or form == "html"
    results = _predictions(model, table, out, explain)
    records = (Record(text, cells, found.to_json()) for text, cells, found in results)
    name = "standard input" if table.path == STDIN else Path(table.path).name
    source = Source(name, table.columns, model.task, model.labels)
    match form:
        case "text":
            colour = out.isatty() and not os.environ.get("NO_COLOR")
            out.writelines(terminal.text_lines(records, source, colour))
            return
        case "conll":
            parts: Iterator[str] = (model.to_conll(text, found) for text, _, found in results)
        case "csv":
            parts = data.csv_lines(records, source, explain)
        case "html":
            parts = report.html_parts(records, source)
        case _:
            parts = data.json_lines(records, source)
    if out.isatty():
        parts = (terminal.printable(part.replace("\r\n", "\n")) for part in parts)
    out.writelines(parts)


def _predictions(
    model: Model[Any], table: Table, out: TextIO, explain: bool
) -> Iterator[tuple[str, Any, Any]]:
    def waiting() -> bool:  # a person or a program may want an answer before it writes more
        return table.path == STDIN and not select.select([sys.stdin], [], [], 0)[0]

    rows = ((table.chosen_cells(row)[0], row[1]) for row in table.rows)
    with progress_bar("predicting", shown=table.share_read is not None and not out.isatty()) as bar:
        for chunk in chunks(rows, lambda row: len(row[0]), waiting):
            predictions = model.predict([text for text, _ in chunk], explain=explain)
            for (text, cells), prediction in zip(chunk, predictions, strict=True):
                yield text, cells, prediction
            out.flush()
            if table.share_read:
                advance(bar, table.share_read())
