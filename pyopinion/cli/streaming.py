"""A table's rows through a model and out, as they arrive."""

import select
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from pyopinion.io.columns import matches
from pyopinion.io.files import STDIN
from pyopinion.io.tables import Table, cell_text
from pyopinion.model import Model, chunks
from pyopinion.output.formats import write_records
from pyopinion.output.renderer import Record
from pyopinion.training.progress import advance, progress_bar


def write_predictions(
    model: Model[Any], table: Table, out: TextIO, form: str, explain: bool = False
) -> None:
    """Write a prediction for each row, in order."""
    explain = explain or form == "html"
    name = "standard input" if table.path == STDIN else Path(table.path or "table").name
    renderer = model.renderer(explain)
    gold = _own_labels(table) if form == "html" and renderer.gold_is_a_label else None
    records = _records(model, table, out, explain, gold)
    write_records(records, renderer, out, form, name, table.columns)


def _own_labels(table: Table) -> int | None:
    """The column of the input's own stars, where it clearly has one."""
    found = matches(table.columns, "label", None)
    return found[0] if len(found) == 1 and found != table.chosen else None


def _records(
    model: Model[Any], table: Table, out: TextIO, explain: bool, gold: int | None
) -> Iterator[Record]:
    def waiting() -> bool:  # a person or a program may want an answer before it writes more
        return table.path == STDIN and not select.select([sys.stdin], [], [], 0)[0]

    numbers = count(1)
    rows = ((table.chosen_cells(row)[0], row[1]) for row in table.rows)
    with progress_bar("predicting", shown=table.share_read is not None and not out.isatty()) as bar:
        for chunk in chunks(rows, lambda row: len(row[0]), waiting):
            predictions = model.predict([text for text, _ in chunk], explain=explain)
            for (text, cells), prediction in zip(chunk, predictions, strict=True):
                label = None if gold is None else cell_text(cells[gold])
                yield Record(text, cells, prediction, next(numbers), label)
            out.flush()
            if table.share_read:
                advance(bar, table.share_read())
