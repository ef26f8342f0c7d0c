"""Spans as cells, terminal text, HTML and CoNLL columns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import cycle

from pyopinion.output.renderer import Record, Renderer, Styled, pieces
from pyopinion.output.report import UP_HUE, mark, safe
from pyopinion.output.terminal import DIM, NEW_LINE
from pyopinion.spans.formats.conll import format_conll
from pyopinion.spans.tokenized import Style, token_spans
from pyopinion.spans.types import TaggedText
from pyopinion.text.vocabulary import Vocabulary

_COLOURS = ("1;36", "1;33", "1;35", "1;32", "1;34", "1;31")
_GOLDEN_ANGLE = 137.5


class SpanRenderer(Renderer[TaggedText]):
    title = "Opinion expressions"

    def __init__(self, labels: Sequence[str], style: Style, overlapping: bool) -> None:
        self.labels, self.style, self.overlapping = labels, style, overlapping
        self.columns = [f"predicted {label}" for label in labels]
        # Gold spans may have labels that the model lacks.
        self.colours = defaultdict(str, zip(labels, cycle(_COLOURS)))
        hues = (round(UP_HUE + 180 + _GOLDEN_ANGLE * index) for index in range(len(labels)))
        self.hues = defaultdict(int, zip(labels, hues, strict=True))

    def gold_columns(self) -> list[str]:
        return [name.replace("predicted", "gold", 1) for name in self.columns]

    def cells(self, prediction: TaggedText) -> Iterator[str]:
        for label in self.labels:
            yield " | ".join(span.text for span in prediction.spans if span.label == label)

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
        """Each span as `[words LABEL]`."""
        still_open = 0
        for piece, spans, ending in pieces(tagged.text, tagged.spans):
            colour = self.colours[spans[-1].label] if spans else ""
            yield "[" * (len(spans) - still_open) + piece, colour
            yield from ((f" {span.label}]", self.colours[span.label]) for span in reversed(ending))
            still_open = len(spans) - len(ending)

    def _marked(self, tagged: TaggedText) -> Iterator[str]:
        for piece, spans, ending in pieces(tagged.text, tagged.spans):
            title = ", ".join(f"{span.label} {span.score:.0%}" for span in spans)
            strength = 0.7 if len(spans) == 1 else 1.2
            yield mark(piece, self.hues[spans[-1].label], strength, title) if spans else safe(piece)
            for span in reversed(ending):
                # An attribute, so that copying the text leaves the labels behind.
                hue, label = self.hues[span.label], safe(span.label)
                yield f'<i style="--hue:{hue}" data-label="{label}"></i>'

    def counted(self, prediction: TaggedText) -> list[str]:
        return [span.label for span in prediction.spans]

    def legend(self, counts: Counter[str]) -> list[str]:
        return [f"{mark(label, self.hues[label])} × {counts[label]:,}" for label in self.labels]

    def own_formats(self) -> dict[str, Callable[[Iterable[Record]], Iterable[str]]]:
        return {"conll": lambda records: (self.conll(record.prediction) for record in records)}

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
