"""Predictions as one HTML page, which runs no script and fetches nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from pyopinion.output.renderer import Record, Renderer
from pyopinion.output.terminal import printable

UP_HUE, DOWN_HUE = 205, 22  # blue and orange, which colour-blind readers tell apart


def safe(text: object) -> str:
    return escape(printable(str(text).replace("\r\n", "\n")))


def mark(text: str, hue: int, strength: float = 0.7, title: str = "") -> str:
    style = f"--hue:{hue};--strength:{strength:.2f}"
    return f'<mark style="{style}" title="{safe(title)}">{safe(text)}</mark>'


def opening(title: str, style: str = "") -> str:
    """A page up to its <main>."""
    page = Template(files(__package__).joinpath("report.html").read_text("utf-8"))
    return page.substitute(title=safe(title), style=style)


def html_parts(records: Iterable[Record], renderer: Renderer[Any], name: str) -> Iterator[str]:
    """The totals are written last, to keep memory constant; the style sheet shows them first."""
    yield opening(f"{renderer.title} in {name}")
    counts: Counter[str] = Counter()
    total = 0
    for record in records:
        total += 1
        counts.update(renderer.counted(record.prediction))
        body = "".join(renderer.html(record))
        yield f'<article><span class="number">{record.number}</span>{body}</article>\n'
    yield f"</main>\n<aside><span>{total:,} {'text' if total == 1 else 'texts'}</span>\n"
    yield from (f"<span>{entry}</span>\n" for entry in renderer.legend(counts))
    yield "</aside>\n</body>\n</html>\n"
