"""Predictions to read in a terminal."""

import re
from collections.abc import Iterable, Iterator

from pyopinion.output.records import Record, Source, pieces, strongest_effect, verdict

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LABEL_STYLES = ("1;36", "1;33", "1;35", "1;32", "1;34", "1;31")
_BOLD, _DIM, _UP, _DOWN = "1", "2", "32", "31"
_NOTABLE = 0.25  # of the strongest effect in the text


def printable(text: str) -> str:
    """Spell out the characters that would command a terminal rather than show on it."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def text_lines(records: Iterable[Record], source: Source, colour: bool) -> Iterator[str]:
    """Each text with its spans as `[words LABEL]`, or after its rating."""
    styles = {
        label: _LABEL_STYLES[index % len(_LABEL_STYLES)]
        for index, label in enumerate(source.labels)
    }

    def styled(text: str, style: str = "") -> str:
        text = printable(text.replace("\n", " "))
        return f"\x1b[{style}m{text}\x1b[0m" if colour and style else text

    def tagged(record: Record) -> Iterator[str]:
        still_open = 0
        for piece, spans, ending in pieces(record.text, record.prediction["spans"]):
            style = styles[spans[-1]["label"]] if spans else ""
            yield styled("[" * (len(spans) - still_open) + piece, style)
            for span in reversed(ending):
                yield styled(f" {span['label']}]", styles[span["label"]])
            still_open = len(spans) - len(ending)

    def rated(record: Record) -> Iterator[str]:
        yield styled(str(record.prediction["label"]), _BOLD)
        yield styled(f" ({verdict(record.prediction)})  ", _DIM)
        sentences = record.prediction.get("sentences", [])
        notable = _NOTABLE * strongest_effect(sentences)
        for piece, over, _ in pieces(record.text, sentences):
            effect = over[0]["effect"] if over else 0
            yield styled(piece, "" if abs(effect) < notable else _UP if effect > 0 else _DOWN)
            if over:
                yield styled(f" [{effect:+.2f}]", _DIM)

    for record in records:
        yield "".join(tagged(record) if source.task == "spans" else rated(record)) + "\n"
