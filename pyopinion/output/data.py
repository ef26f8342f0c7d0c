"""Predictions for other programs: JSON lines, and CSV that keeps the input's columns."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

from pyopinion.io.tables import cell_text
from pyopinion.output.records import Json, Record, Source

# What a spreadsheet would run. A signed number is only a number.
_FORMULA = re.compile(r"\s*[=@]|\s*[-+](?!([\d.,]+(e[-+]?\d+)?)?\Z)|[\t\r]", re.IGNORECASE)


def json_lines(records: Iterable[Record], source: Source) -> Iterator[str]:
    for text, _, prediction in records:
        # With their text, spans can be read back as a corpus.
        yield (
            json.dumps({"text": text, **prediction} if source.task == "spans" else prediction)
            + "\n"
        )


def csv_lines(records: Iterable[Record], source: Source, explain: bool) -> Iterator[str]:
    writer = csv.writer(SimpleNamespace(write=str))  # so that writerow returns the line

    def line(values: Iterable[Any]) -> str:
        cells = map(cell_text, values)
        return str(writer.writerow("'" + cell if _FORMULA.match(cell) else cell for cell in cells))

    if source.task == "spans":
        added = [f"predicted {label}" for label in source.labels]
    else:
        added = ["predicted", "expected", *(f"probability {label}" for label in source.labels)]
        added += ["most up", "most down"] * explain
    header = list(source.columns)
    for name in added:
        while name in header:
            name += " (new)"
        header.append(name)
    yield line(header)
    for _, cells, prediction in records:
        found = (
            _spans(prediction, source) if source.task == "spans" else _rating(prediction, explain)
        )
        yield line([*cells, *found])


def _spans(prediction: Json, source: Source) -> Iterator[str]:
    for label in source.labels:
        yield " | ".join(span["text"] for span in prediction["spans"] if span["label"] == label)


def _rating(prediction: Json, explain: bool) -> Iterator[Any]:
    yield from (
        prediction["label"],
        prediction.get("expected"),
        *prediction["probabilities"].values(),
    )
    if explain:
        sentences = [{"text": "", "effect": 0}, *prediction.get("sentences", [])]
        yield from (pick(sentences, key=itemgetter("effect"))["text"] for pick in (max, min))
