"""A summary as a terminal table, CSV, JSON or one HTML page."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, TextIO

from pyopinion.output.data import csv_line
from pyopinion.output.formats import write_lines, write_parts
from pyopinion.output.renderer import Styled
from pyopinion.output.report import opening, safe
from pyopinion.output.terminal import BOLD, DIM, DOWN, UP

if TYPE_CHECKING:
    from pyopinion.summary.types import Aspect, Group, GroupAspect, Summary

# So that neither a screen nor a page grows with the input. JSON and CSV hold everything.
_DIFFERENCES, _GROUPS, _GROUP_ASPECTS = 8, 24, 6
_BAR, _QUOTE = 20, 84  # characters
_KINDS = "positive", "negative"


def write_summary(summary: Summary, out: TextIO, form: str, name: str) -> None:
    """`form` is "text", "json", "csv" or "html", and `name` is the input's."""
    if form == "text":
        write_lines(table_lines(summary), out)
    elif form == "json":
        write_parts([json.dumps(summary.to_json()) + "\n"], out)
    else:
        write_parts(_csv_lines(summary) if form == "csv" else _html_parts(summary, name), out)


def _title(group: Group) -> str:
    return f"{group.name:.60}" or "(blank)"


def _gap(aspect: GroupAspect) -> str:
    return f"{aspect.complaints:.0%} negative, against {aspect.elsewhere:.0%} elsewhere"


def _left_out(summary: Summary) -> list[str]:
    more = len(summary.groups) - _GROUPS
    return [f"{more:,} more groups are in the JSON and CSV forms."] * (more > 0)


def table_lines(summary: Summary) -> Iterator[list[Styled]]:
    if summary.by is not None:
        differences = summary.differences()[:_DIFFERENCES]
        yield [(f"Where one {summary.by} differs most from the rest", BOLD)]
        for group, own in differences:
            yield [(f"  {_title(group)}, {own.name}: {_gap(own)} ({own.mentions:,} mentions)", "")]
        yield from [[("  nowhere, beyond chance", DIM)]] * (not differences)
        yield []
    yield from _table(f"{summary.texts:,} texts", summary.aspects, quotes=True)
    for group in summary.groups[:_GROUPS]:
        yield []
        yield from _table(f"{_title(group)}: {group.texts:,} texts", group.aspects[:_GROUP_ASPECTS])
    yield from ([(note, DIM)] for note in _left_out(summary))


def _table(title: str, aspects: Sequence[Aspect], quotes: bool = False) -> Iterator[list[Styled]]:
    width = max(len(title), *(len(aspect.name) for aspect in aspects), 28)
    yield [(f"{title:{width}}  mentions  positive  negative", BOLD)]
    most = max((aspect.mentions for aspect in aspects), default=0) or 1
    for aspect in aspects:
        up, down = aspect.positive, aspect.negative
        yield [
            (f"{aspect.name:{width}}{aspect.mentions:10,}{up:10,}{down:10,}  ", ""),
            ("+" * round(_BAR * up / most), UP),
            ("-" * round(_BAR * down / most), DOWN),
        ]
        for kind, sign in zip(_KINDS, [("  + ", UP), ("  - ", DOWN)], strict=True):
            for quote in [quote for quote in aspect.quotes if quote.polarity == kind][
                : int(quotes)
            ]:
                cut = quote.text[:_QUOTE] + "…" * (len(quote.text) > _QUOTE)
                yield [sign, (f"{cut} (row {quote.row})", DIM)]


def _csv_lines(summary: Summary) -> Iterator[str]:
    def cells(aspect: Aspect) -> list[object]:
        quotes = [
            " | ".join(f"{q.text} (row {q.row})" for q in aspect.quotes if q.polarity == kind)
            for kind in _KINDS
        ]
        return [aspect.name, aspect.mentions, aspect.positive, aspect.negative, *quotes]

    header = ["aspect", "mentions", *_KINDS, *(f"{kind} quotes" for kind in _KINDS)]
    if summary.by is None:
        yield csv_line(header)
        yield from map(csv_line, map(cells, summary.aspects))
        return
    yield csv_line([summary.by, *header, "negative share", "elsewhere", "contrast"])
    for group in summary.groups:
        for own in group.aspects:
            shares = round(own.complaints, 4), own.elsewhere, own.contrast
            yield csv_line([group.name, *cells(own), *shares])


def _html_parts(summary: Summary, name: str) -> Iterator[str]:
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    yield opening(f"What people say in {name}", style)
    yield f"<p class=note>{summary.texts:,} texts. Open an aspect to read its quotes.</p>\n"
    yield from _chart(summary.aspects)
    if summary.by is not None:
        yield f"<h2>Where one {safe(summary.by)} differs most from the rest</h2>\n"
        differences = summary.differences()[:_DIFFERENCES]
        for group, own in differences:
            shares = (own.complaints, ""), (own.elsewhere or 0, " rest")
            bars = "".join(f'<s class="negative{c}" style="width:{p:.1%}"></s>' for p, c in shares)
            label = f"<b>{safe(_title(group))}, {safe(own.name)}</b>"
            yield _details("gap", f"{label}<span>{bars}</span><small>{_gap(own)}</small>", own)
        yield "<p class=note>Nowhere, beyond chance.</p>\n" * (not differences)
        yield f"<h2>By {safe(summary.by)}</h2>\n"
    for group in summary.groups[:_GROUPS]:
        yield f"<h3>{safe(_title(group))} <small>{group.texts:,} texts</small></h3>\n"
        yield from _chart(group.aspects[:_GROUP_ASPECTS])
    yield from (f"<p class=note>{note}</p>\n" for note in _left_out(summary))
    yield "</main>\n</body>\n</html>\n"


def _chart(aspects: Sequence[Aspect]) -> Iterable[str]:
    """Complaints to the left of one axis and praise to the right, on one scale."""
    left = max((aspect.negative for aspect in aspects), default=0) or 1
    right = max((aspect.positive for aspect in aspects), default=0) or 1
    yield f'<section style="--left:{left}fr;--right:{right}fr">\n'
    yield "<header><b></b><span>negative</span><span>positive</span>"
    yield "<small>mentions</small></header>"
    for aspect in aspects:
        sides = ("negative", aspect.negative, left), ("positive", aspect.positive, right)
        bars = "".join(
            f'<span><s class="{kind}" style="width:{n / most:.1%}"><em>{n:,}</em></s></span>'
            for kind, n, most in sides
        )
        row = f"<b>{safe(aspect.name)}</b>{bars}<small>{aspect.mentions:,}</small>"
        yield _details("aspect", row, aspect)
    yield "</section>\n"


def _details(kind: str, row: str, aspect: Aspect) -> str:
    lists = "".join(
        f'<ul class="{side}">'
        + "".join(
            f'<li><q dir="auto">{safe(quote.text)}</q> <small>row {quote.row}</small></li>'
            for quote in aspect.quotes
            if quote.polarity == side
        )
        + "</ul>"
        for side in reversed(_KINDS)
    )
    return f'<details class="{kind}"><summary>{row}</summary><div>{lists}</div></details>\n'
