"""ASTE triplets: `tokens####[([target tokens], [opinion tokens], 'POS'), ...]` on each line."""

import ast
import re

from pyopinion.errors import FilePath, InputError
from pyopinion.spans.formats.marks import Link, Mark, Marked, reading
from pyopinion.spans.types import TARGET

LINE = re.compile(r"(.*)####\s*(\[\s*(?:[(\[].*)?\])\s*")
_POLARITIES = {"POS": "Positive", "NEG": "Negative", "NEU": "Neutral"}


def parse_aste(content: str, path: FilePath) -> list[Marked]:
    texts = []
    for number, line in enumerate(content.split("\n"), 1):
        if line.strip():
            with reading(path, number):
                text, links = _triplets(line)
            marks = [mark for link in links for mark in link.expression + link.target]
            texts.append(Marked(text, marks, number, links=links))
    return texts


def _triplets(line: str) -> tuple[str, list[Link]]:
    try:
        text, triplets = LINE.fullmatch(line).groups()  # type: ignore[union-attr]
        tokens = [token.span() for token in re.finditer(r"\S+", text)]
        links = []
        for target, expression, sign in ast.literal_eval(triplets):
            polarity = _POLARITIES[sign.upper()[:3]]
            parts = _marks(expression, polarity, tokens), _marks(target, TARGET, tokens)
            links.append(Link(*parts, [], polarity))
        return text, links
    except InputError:
        raise
    except (
        AttributeError,
        KeyError,
        SyntaxError,
        TypeError,
        ValueError,
        RecursionError,
        MemoryError,
    ):
        example = "Fine food####[([1], [0], 'POS')]"
        raise InputError(f"expected a text and its triplets, as in {example}") from None


def _marks(numbers: list[int], label: str, tokens: list[tuple[int, int]]) -> list[Mark]:
    """A mark for each run of neighbouring tokens."""
    marks: list[Mark] = []
    for number in sorted(set(numbers)):
        if not 0 <= number < len(tokens):
            raise InputError(f"there is no token {number} among {len(tokens)}, counted from 0")
        start, end = tokens[number]
        marks.append(Mark(marks.pop().start if number - 1 in numbers else start, end, label))
    return marks
