"""Predictions as one HTML page, which runs no script and fetches nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files
from string import Template

from pyopinion.output.records import Record, Source, pieces, strongest_effect, verdict
from pyopinion.output.terminal import printable

_UP_HUE, _DOWN_HUE = 205, 22  # blue and orange, which colour-blind readers tell apart
_GOLDEN_ANGLE = 137.5


def _safe(text: object) -> str:
    return escape(printable(str(text).replace("\r\n", "\n")))


def html_parts(records: Iterable[Record], source: Source) -> Iterator[str]:
    """The summary is written last, to keep memory constant; the style sheet shows it first."""
    page = Template(files(__package__).joinpath("report.html").read_text("utf-8"))
    title = "Opinion expressions" if source.task == "spans" else "Ratings"
    yield page.substitute(title=f"{title} in {_safe(source.name)}")
    hues = {
        label: round(_UP_HUE + 180 + _GOLDEN_ANGLE * i) for i, label in enumerate(source.labels)
    }
    counts: Counter[str] = Counter()
    total = 0
    for total, record in enumerate(records, 1):
        if source.task == "spans":
            counts.update(span["label"] for span in record.prediction["spans"])
            body = _tagged(record, hues)
        else:
            counts[str(record.prediction["label"])] += 1
            body = _rated(record)
        yield f'<article><span class="number">{total}</span>{"".join(body)}</article>\n'
    yield f"</main>\n<aside><span>{total:,} {'text' if total == 1 else 'texts'}</span>\n"
    for label in source.labels:
        name = _mark(label, hues[label]) if source.task == "spans" else f"<b>{_safe(label)}</b>"
        yield f"<span>{name} × {counts[label]:,}</span>\n"
    if source.task == "ratings":
        yield f"<span>{_mark('pushes up', _UP_HUE)} {_mark('pushes down', _DOWN_HUE)}</span>\n"
    yield "</aside>\n</body>\n</html>\n"


def _mark(text: str, hue: int, strength: float = 0.7, title: str = "") -> str:
    style = f"--hue:{hue};--strength:{strength:.2f}"
    return f'<mark style="{style}" title="{_safe(title)}">{_safe(text)}</mark>'


def _tagged(record: Record, hues: dict[str, int]) -> Iterator[str]:
    yield '<p dir="auto">'
    for piece, spans, ending in pieces(record.text, record.prediction["spans"]):
        title = ", ".join(f"{span['label']} {span['score']:.0%}" for span in spans)
        strength = 0.7 if len(spans) == 1 else 1.2
        yield _mark(piece, hues[spans[-1]["label"]], strength, title) if spans else _safe(piece)
        for span in reversed(ending):
            # An attribute, so that copying the text leaves the labels behind.
            yield f'<i style="--hue:{hues[span["label"]]}" data-label="{_safe(span["label"])}"></i>'
    yield "</p>"


def _rated(record: Record) -> Iterator[str]:
    prediction = record.prediction
    yield f'<div class="rating"><b>{_safe(prediction["label"])}</b>{verdict(prediction)}</div>'
    yield '<p dir="auto">'
    sentences = prediction.get("sentences", [])
    strongest = strongest_effect(sentences)
    for piece, over, _ in pieces(record.text, sentences):
        if over:
            effect = over[0]["effect"]
            hue = _UP_HUE if effect > 0 else _DOWN_HUE
            yield _mark(piece, hue, abs(effect) / strongest, f"{effect:+.2f}")
        else:
            yield _safe(piece)
    yield "</p>"
