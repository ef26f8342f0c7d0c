"""Mentions from a linked tagger: the targets of its opinions."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile

import numpy as np

from pyopinion.model import Model
from pyopinion.spans import TaggedText
from pyopinion.summary import english
from pyopinion.summary.aspects import Words
from pyopinion.summary.clauses import stems_of
from pyopinion.summary.types import Mention
from pyopinion.text.ragged import edges

_SIGNS = {"pos": 1, "neg": -1}
_WORD = re.compile(r"\w+(?:[-'’/]\w+)*")
_QUOTE_CHARACTERS = 120  # a longer sentence is about other things too


def target_mentions(
    model: Model[TaggedText], aspects: Sequence[str] | None, texts: list[str]
) -> Iterator[Mention]:
    """A target counts once for each polarity that it is given. `aspects` choose among them."""
    wanted = [(" ".join(stems_of(aspect)), aspect) for aspect in aspects or ()]
    tokens = Words(texts).tokens
    bounds, sentences = edges(tokens.sentence_lengths), edges(tokens.sentence_counts)
    all_starts, all_ends = tokens.starts[bounds[:-1]], tokens.ends[bounds[1:] - 1]
    for index, tagged in enumerate(model.predict(texts)):
        own = slice(sentences[index], sentences[index + 1])
        starts, ends = all_starts[own], all_ends[own]
        opinions = {(o.target, o.polarity): o for o in tagged.opinions or () if o.target}
        for (target, polarity), opinion in opinions.items():
            pieces = target + opinion.expression
            first = np.searchsorted(starts, min(span.start for span in pieces), "right") - 1
            last = np.searchsorted(starts, max(span.end for span in pieces)) - 1
            start, end = int(starts[first]), int(ends[last])
            merit = opinion.score - 0.1 * len(opinions) * (end - start) / len(tagged.text)
            merit -= max(end - start - _QUOTE_CHARACTERS, 0) / _QUOTE_CHARACTERS
            sign = _SIGNS.get(polarity[:3].lower(), 0)
            for key, name in _aspects_of(" ".join(span.text for span in target), wanted):
                yield Mention(index, key, name, sign, merit, start, end)


def _aspects_of(target: str, wanted: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each one's key and name."""
    if wanted:
        stems = f" {' '.join(stems_of(target))} "
        return [(key, name) for key, name in wanted if f" {key} " in stems]
    words = list(dropwhile(english.DETERMINERS.__contains__, _WORD.findall(target.lower())))
    if set(words) <= english.PRONOUNS:
        return []
    return [(" ".join(map(english.stem, words)), " ".join(words))]
