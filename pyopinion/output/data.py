"""Predictions for other programs: JSON lines, and CSV that keeps the input's columns."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from pyopinion.io.tables import cell_text
from pyopinion.output.renderer import Record, Renderer

# What a spreadsheet would run. A signed number is only a number.
_FORMULA = re.compile(r"\s*[=@]|\s*[-+](?!([\d.,]+(e[-+]?\d+)?)?\Z)|[\t\r]", re.IGNORECASE)
_JSON = json.JSONEncoder(default=lambda result: result.to_json())
_WRITER = csv.writer(SimpleNamespace(write=str))  # so that writerow returns the line


def json_lines(records: Iterable[Record]) -> Iterator[str]:
    for text, _, prediction, number, gold in records:
        known = {} if gold is None else {"row": number, "text": text, "gold": gold}
        yield _JSON.encode(known | prediction.to_json()) + "\n"


def json_array(lines: Iterable[str]) -> Iterator[str]:
    yield "["
    for index, line in enumerate(lines):
        yield ("," if index else "") + "\n" + line.rstrip()
    yield "\n]\n"


def csv_lines(
    records: Iterable[Record], renderer: Renderer[Any], columns: Sequence[str]
) -> Iterator[str]:
    header = list(columns)
    for name in renderer.columns:
        while name in header:
            name += " (new)"
        header.append(name)
    yield csv_line(header)
    for record in records:
        yield csv_line([*record.cells, *renderer.cells(record.prediction)])


def csv_line(values: Iterable[Any]) -> str:
    cells = map(cell_text, values)
    return str(_WRITER.writerow("'" + cell if _FORMULA.match(cell) else cell for cell in cells))
