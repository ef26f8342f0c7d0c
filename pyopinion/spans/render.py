"""Spans as cells, terminal text, HTML and CoNLL columns."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle

from pyopinion.errors import InputError
from pyopinion.io.columns import matches
from pyopinion.output.data import json_array
from pyopinion.output.renderer import Record, Records, Renderer, Styled, pieces
from pyopinion.output.report import DOWN_HUE, UP_HUE, mark, safe
from pyopinion.output.terminal import DIM, DOWN, NEW_LINE, UP
from pyopinion.spans.formats.conll import format_conll
from pyopinion.spans.formats.semeval import semeval_record
from pyopinion.spans.tokenized import Style, token_spans
from pyopinion.spans.types import HOLDER, TARGET, Opinion, Span, TaggedText
from pyopinion.text.vocabulary import Vocabulary

_COLOURS = ("1;36", "1;33", "1;35", "1;32", "1;34", "1;31")
_GOLDEN_ANGLE = 137.5
_OPINION_COLOURS = {  # on a terminal and on a page, as ratings show polarity
    "Positive": (UP, UP_HUE),
    "Negative": (DOWN, DOWN_HUE),
    "Neutral": ("1;33", 55),
    TARGET: ("1;36", 130),
    HOLDER: ("1;35", 290),
}


class SpanRenderer(Renderer[TaggedText]):
    title = "Opinion expressions"

    def __init__(
        self, labels: Sequence[str], style: Style, overlapping: bool, linked: bool = False
    ) -> None:
        self.labels, self.style, self.overlapping, self.linked = labels, style, overlapping, linked
        self.columns = [f"predicted {name}" for name in [*labels, *["opinions"] * linked]]
        # Gold spans may have labels that the model lacks.
        self.colours = defaultdict(str, zip(labels, cycle(_COLOURS)))
        hues = (round(UP_HUE + 180 + _GOLDEN_ANGLE * index) for index in range(len(labels)))
        self.hues = defaultdict(int, zip(labels, hues, strict=True))
        if linked:
            for label, (colour, hue) in _OPINION_COLOURS.items():
                self.colours[label], self.hues[label] = colour, hue

    def gold_columns(self) -> list[str]:
        return [name.replace("predicted", "gold", 1) for name in self.columns]

    def cells(self, prediction: TaggedText) -> Iterator[str]:
        for label in self.labels:
            yield " | ".join(span.text for span in prediction.spans if span.label == label)
        if self.linked:
            opinions = prediction.opinions or ()
            yield " | ".join("".join(text for text, _ in _phrase(own)) for own in opinions)

    def styled(self, record: Record) -> Iterator[Styled]:
        if record.gold is not None:
            yield from [(f"row {record.number}", DIM), NEW_LINE, ("     gold: ", DIM)]
            yield from self._bracketed(record.gold)
            yield from [NEW_LINE, ("predicted: ", DIM)]
        yield from self._bracketed(record.prediction)

    def html(self, record: Record) -> Iterator[str]:
        if record.gold is not None:
            yield from ('<p dir="auto" data-side="gold">', *self._marked(record.gold), "</p>")
        side = "" if record.gold is None else ' data-side="predicted"'
        yield from (f'<p dir="auto"{side}>', *self._marked(record.prediction), "</p>")

    def _bracketed(self, tagged: TaggedText) -> Iterator[Styled]:
        """Each span as `[words LABEL]`, and then a line for each opinion."""
        still_open = 0
        for piece, spans, ending in pieces(tagged.text, tagged.spans):
            colour = self.colours[spans[-1].label] if spans else ""
            yield "[" * (len(spans) - still_open) + piece, colour
            yield from ((f" {span.label}]", self.colours[span.label]) for span in reversed(ending))
            still_open = len(spans) - len(ending)
        for opinion in tagged.opinions or ():
            yield from [NEW_LINE, ("    ", "")]
            yield from ((text, self.colours[label]) for text, label in _phrase(opinion))

    def _marked(self, tagged: TaggedText) -> Iterator[str]:
        for piece, spans, ending in pieces(tagged.text, tagged.spans):
            title = ", ".join(f"{span.label} {span.score:.0%}" for span in spans)
            strength = 0.7 if len(spans) == 1 else 1.2
            yield mark(piece, self.hues[spans[-1].label], strength, title) if spans else safe(piece)
            for span in reversed(ending):
                # An attribute, so that copying the text leaves the labels behind.
                hue, label = self.hues[span.label], safe(span.label)
                yield f'<i style="--hue:{hue}" data-label="{label}"></i>'
        for opinion in tagged.opinions or ():
            title = f"{opinion.score:.0%}"
            yield "\n<small>"
            for text, label in _phrase(opinion):
                yield mark(text, self.hues[label], title=title) if label else safe(text)
            yield "</small>"

    def counted(self, prediction: TaggedText) -> list[str]:
        return [span.label for span in prediction.spans]

    def legend(self, counts: Counter[str]) -> list[str]:
        return [f"{mark(label, self.hues[label])} × {counts[label]:,}" for label in self.labels]

    def own_format(self, form: str, records: Records, columns: Sequence[str]) -> Iterable[str]:
        if form == "conll":
            return (self.conll(record.prediction) for record in records)
        if form != "semeval":
            return super().own_format(form, records, columns)
        if not self.linked:
            raise InputError("SemEval's format needs a model that was trained on linked opinions")
        named = matches(columns, "id", "sent_id") or matches(columns, "id", "id")
        return json_array(_semeval(record, named) for record in records)

    def conll(self, tagged: TaggedText) -> str:
        """One column of tags or, where labels can overlap, a column for each."""
        tokens = self.style.split([tagged.text], Vocabulary())
        offsets = zip(tokens.starts.tolist(), tokens.ends.tolist(), strict=True)
        words = [tagged.text[start:end] for start, end in offsets]
        spans = token_spans(tagged.spans, tokens)
        if self.overlapping:
            columns = [[span for span in spans if span.label == label] for label in self.labels]
        else:
            columns = [spans]
        return format_conll(words, columns, tokens.sentence_lengths.tolist())


def _semeval(record: Record, named: list[int]) -> str:
    """A text is named by its `sent_id` or its `id`, or else by its number."""
    name = record.cells[named[0]] if named else record.gold and record.gold.name
    found = semeval_record(record.prediction, str(record.number) if name is None else name)
    return json.dumps(found, default=str)


def _phrase(opinion: Opinion) -> Iterator[tuple[str, str]]:
    """`Positive: loved → the view (We)`, as pieces with the labels of their spans or ""."""

    def words(spans: Sequence[Span]) -> str:
        return " … ".join(span.text for span in spans)

    yield from [(f"{opinion.polarity}: ", ""), (words(opinion.expression), opinion.polarity)]
    if opinion.target:
        yield from [(" → ", ""), (words(opinion.target), TARGET)]
    if opinion.holder:
        yield from [(" (", ""), (words(opinion.holder), HOLDER), (")", "")]
