"""Counting mentions and keeping the best quotes, in memory that the rows do not fill."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from pyopinion.errors import InputError
from pyopinion.summary.types import Aspect, Group, GroupAspect, Mention, Quote, Summary

MAX_GROUPS = 10_000
_QUOTES = 3  # of each kind
_QUOTE_CHARACTERS = 300
_POLARITIES = {1: "positive", -1: "negative"}
_STANDARD_ERRORS = 3.0  # two would find differences by chance among hundreds of comparisons


@dataclass(slots=True)
class _Counts:
    signs: Counter[int] = field(default_factory=Counter)
    quotes: dict[int, list[tuple[float, Quote]]] = field(default_factory=lambda: {1: [], -1: []})

    def add(self, mention: Mention, text: str, row: int) -> None:
        self.signs[mention.sign] += 1
        kept = self.quotes.get(mention.sign)
        if kept is None or (len(kept) == _QUOTES and mention.merit <= kept[-1][0]):
            return
        quoted = " ".join(text[mention.start : mention.end].split()).strip(" ,;:-")
        if len(quoted) > _QUOTE_CHARACTERS:
            quoted = quoted[:_QUOTE_CHARACTERS] + "…"
        if all(quoted.lower() != quote.text.lower() for _, quote in kept):
            kept.append((mention.merit, Quote(row, _POLARITIES[mention.sign], quoted)))
            kept.sort(key=lambda pair: -pair[0])
            del kept[_QUOTES:]

    def aspect(self, name: str) -> Aspect:
        quotes = [quote for kept in self.quotes.values() for _, quote in kept]
        return Aspect(name, self.signs.total(), self.signs[1], self.signs[-1], quotes)


class Tally:
    def __init__(self, by: str | None) -> None:
        self.by = by
        self.texts: Counter[str] = Counter()  # by group
        self.names: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by key
        self.overall: defaultdict[str, _Counts] = defaultdict(_Counts)
        self.within: defaultdict[str, dict[str, _Counts]] = defaultdict(
            lambda: defaultdict(_Counts)
        )

    def add(self, texts: list[str], groups: list[str], mentions: Iterable[Mention]) -> None:
        first_row = self.texts.total() + 1
        self.texts.update(groups)
        if len(self.texts) > MAX_GROUPS:
            raise InputError(f"the column {self.by!r} has over {MAX_GROUPS:,} different values")
        for mention in mentions:
            text, row = texts[mention.text], first_row + mention.text
            self.names[mention.key][mention.name] += 1
            self.overall[mention.key].add(mention, text, row)
            if self.by is not None:
                self.within[groups[mention.text]][mention.key].add(mention, text, row)

    def summary(self, top: int, named: dict[str, str]) -> Summary:
        """`named` gives the user's own name for a key. It is listed even if nobody mentions it."""
        names = {key: counts.most_common(1)[0][0] for key, counts in self.names.items()} | named
        keys = sorted(names, key=lambda key: -self.overall[key].signs.total())[:top]
        aspects = {key: self.overall[key].aspect(names[key]) for key in keys}
        groups = []
        for name, texts in self.texts.items() if self.by is not None else ():
            own = self.within[name]
            parts = [
                _contrasted(own[key].aspect(whole.name), whole)
                for key, whole in aspects.items()
                if key in own
            ]
            groups.append(
                Group(name, texts, sorted(parts, key=lambda a: (-a.contrast, -a.mentions)))
            )
        groups.sort(key=lambda g: (-max((a.contrast for a in g.aspects), default=0), -g.texts))
        return Summary(self.texts.total(), list(aspects.values()), self.by, groups)


def _contrasted(own: Aspect, whole: Aspect) -> GroupAspect:
    """The contrast is the near end of Agresti and Caffo's interval for the gap in complaints."""
    rest = Aspect("", 0, whole.positive - own.positive, whole.negative - own.negative, [])
    if not rest.positive + rest.negative:
        return GroupAspect(**vars(own), elsewhere=None, contrast=0.0)
    sizes = [side.positive + side.negative + 2 for side in (own, rest)]
    shares = [(side.negative + 1) / size for side, size in zip((own, rest), sizes, strict=True)]
    error = math.sqrt(sum(p * (1 - p) / size for p, size in zip(shares, sizes, strict=True)))
    contrast = max(abs(shares[0] - shares[1]) - _STANDARD_ERRORS * error, 0.0)
    return GroupAspect(
        **vars(own), elsewhere=round(rest.complaints, 4), contrast=round(contrast, 4)
    )
