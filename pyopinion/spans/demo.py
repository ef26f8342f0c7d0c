"""A tagger trained on the small model-written, model-labelled sample."""

import re
from importlib.resources import files

from pyopinion.spans.model import SpanTagger
from pyopinion.spans.train import train
from pyopinion.spans.types import Span, TaggedText
from pyopinion.training.run import Run

EXAMPLES = [
    "Residents praised the new bridge as a triumph.",
    "The union warned that the reform would be a terrible mistake.",
    "The ferry leaves the harbour at nine on Monday.",
    "“The plan is absurd,” the mayor said, and voters are furious.",
]

_MARKED = re.compile(r"\[(?P<DSE>.*?)\]|\{(?P<ESE>.*?)\}")


def sample() -> list[TaggedText]:
    lines = files("pyopinion.spans").joinpath("sample.txt").read_text("utf-8").splitlines()
    return [_unmarked(line) for line in lines if not line.startswith("#")]


def train_demo(run: Run) -> SpanTagger:
    return train(sample(), hidden=48, layers=1, rate=0.01, **vars(run))


def _unmarked(line: str) -> TaggedText:
    spans = []
    for earlier, match in enumerate(_MARKED.finditer(line)):
        start, text = match.start() - 2 * earlier, match[0][1:-1]
        spans.append(Span(start, start + len(text), text, str(match.lastgroup)))
    return TaggedText(_MARKED.sub(lambda match: match[0][1:-1], line), tuple(spans))
