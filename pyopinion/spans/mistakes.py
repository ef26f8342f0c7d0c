"""The examples that a model tags wrongly."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from pyopinion.model import Model
from pyopinion.output.renderer import Record
from pyopinion.spans.types import Example, Sentence, Span, TaggedText


def mistakes(model: Model[TaggedText], examples: Sequence[Example]) -> list[Record]:
    """Worst first: by how much is missed or made up, then by inexact spans and links."""
    golds, renderer = list(map(_as_text, examples)), model.renderer(False)
    found: list[tuple[tuple[float, int], Record]] = []
    predictions = model.stream(gold.text for gold in golds)
    for place, (gold, predicted) in enumerate(zip(golds, predictions, strict=True), 1):
        differing = len(_places(gold.spans) ^ _places(predicted.spans))
        if gold.opinions is not None and predicted.opinions is not None:
            differing += len(_links(gold) ^ _links(predicted))
        if differing:
            fault = _uncovered(gold, predicted) + _uncovered(predicted, gold), differing
            cells = [place, gold.text, *renderer.cells(gold)]
            found.append((fault, Record(gold.text, cells, predicted, place, gold)))
    return [record for _, record in sorted(found, key=lambda pair: pair[0], reverse=True)]


def _as_text(example: Example) -> TaggedText:
    if not isinstance(example, Sentence):
        return example
    text = " ".join(example.tokens)
    starts = [0, *accumulate(len(token) + 1 for token in example.tokens)]
    offsets = sorted((starts[start], starts[end] - 1, label) for start, end, label in example.spans)
    return TaggedText(text, tuple(Span(a, b, text[a:b], label) for a, b, label in offsets))


def _places(spans: Iterable[Span]) -> frozenset[tuple[int, int, str]]:
    return frozenset((span.start, span.end, span.label) for span in spans)


def _links(tagged: TaggedText) -> set[object]:
    return {_places(o.expression + o.target + o.holder) for o in tagged.opinions or ()}


def _uncovered(own: TaggedText, other: TaggedText) -> float:
    covered = {(k, span.label) for span in other.spans for k in range(span.start, span.end)}
    return sum(
        sum((k, span.label) not in covered for k in range(span.start, span.end)) / len(span.text)
        for span in own.spans
    )
