"""The reviews that a model rates wrongly."""

from collections.abc import Iterable

from pyopinion.model import Model, chunks
from pyopinion.output.renderer import Record
from pyopinion.ratings.formats import Row
from pyopinion.ratings.labels import Labels, marks_no_number, number
from pyopinion.ratings.types import Rating


def mistakes(model: Model[Rating], classes: Labels, rows: Iterable[Row]) -> list[Record]:
    """Explained, and worst first: by the expected rating's error, else by the gold's chance."""
    found: list[tuple[float, Record]] = []
    is_missing = marks_no_number if classes.values is not None else lambda label: not label.strip()
    labelled = ((place, row) for place, row in enumerate(rows, 1) if not is_missing(row.label))
    for chunk in chunks(labelled, lambda item: len(item[1].text)):
        ratings = model.predict([row.text for _, row in chunk], explain=True)
        golds = classes.indices(row.label for _, row in chunk)
        for (place, row), rating, index in zip(chunk, ratings, golds, strict=True):
            gold = classes.names[index] if index >= 0 else row.label
            if rating.label in (None, gold):
                continue
            if rating.expected is not None and (value := number(gold)) is not None:
                fault = abs(rating.expected - value)
            else:
                fault = 1 - rating.probabilities.get(gold, 0)
            found.append((fault, Record(row.text, [place, row.text, gold], rating, place, gold)))
    return [record for _, record in sorted(found, key=lambda pair: -pair[0])]
