"""Examples and raw text as arrays of tokens, split the way the training corpus is."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyopinion.spans.links import linked_spans
from pyopinion.spans.table import Integers, SpanTable
from pyopinion.spans.types import Example, Sentence, Span, TokenSpan
from pyopinion.text.tokens import Tokens, tokenize
from pyopinion.text.vocabulary import Vocabulary


class Tokenized(NamedTuple):
    """Sentences laid end to end. Token k is `forms[ids[k]]`, in its canonical spelling."""

    forms: list[str]
    ids: NDArray[np.int32]
    lengths: Integers


@dataclass(frozen=True)
class Style:
    """How a corpus writes its tokens."""

    lowercase: bool = False
    split_contractions: bool = True
    split_hyphens: bool = False

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Style":
        written = Counter(token for e in examples if isinstance(e, Sentence) for token in e.tokens)
        texts = [e.text for e in examples if not isinstance(e, Sentence)]

        def count(pattern: str) -> int:
            matches = re.compile(pattern, re.IGNORECASE).fullmatch
            return sum(times for token, times in written.items() if matches(token))

        endings = r"(n['’]t|['’](s|re|ve|ll|m|d))"
        return cls(
            lowercase=" ".join([*Vocabulary(written).words(), *texts]).islower(),
            split_contractions=count(endings) >= count(r"\w*\w(?<!^n)" + endings),
            # Corpora that keep compounds whole still have dashes.
            split_hyphens=count("-") > 4 * count(r"[^\W\d]+(-[^\W\d]+)+"),
        )

    def split(self, texts: Iterable[str], forms: Vocabulary) -> Tokens:
        return tokenize(texts, forms, grow=True, **asdict(self))


def labels_of(examples: Iterable[Example]) -> list[str]:
    return sorted({span.label for example in examples for span in example.spans})


def flatten(
    examples: Sequence[Example], labels: Sequence[str], style: Style
) -> tuple[Tokenized, SpanTable]:
    """All tokens, and the distinct spans of `labels`, which are numbered in the order given."""
    numbers = {label: number for number, label in enumerate(labels)}
    forms = Vocabulary()
    ids, lengths = [], []
    rows: set[tuple[int, int, int]] = set()
    first = 0
    for example in examples:
        if isinstance(example, Sentence):
            ids.append(forms.add(example.tokens, lowercase=style.lowercase))
            lengths.append(len(example.tokens))
            spans: Sequence[TokenSpan] = example.spans
        else:
            tokens = style.split([example.text], forms)
            ids.append(tokens.ids)
            lengths.extend(tokens.sentence_lengths.tolist())
            spans = token_spans(example.spans, tokens)
        rows.update(
            (first + start, first + end, numbers[label])
            for start, end, label in spans
            if label in numbers
        )
        first += len(ids[-1])
    table = SpanTable(*np.array(sorted(rows), dtype=np.int64).reshape(-1, 3).T)
    return Tokenized(forms.words(), np.concatenate(ids), np.array(lengths, dtype=np.int64)), table


def token_spans(spans: Sequence[Span], tokens: Tokens) -> list[TokenSpan]:
    """The tokens of one text that each span touches."""
    starts = np.searchsorted(tokens.ends, [span.start for span in spans], side="right")
    ends = np.searchsorted(tokens.starts, [span.end for span in spans])
    return [
        TokenSpan(start, end, span.label)
        for start, end, span in zip(starts.tolist(), ends.tolist(), spans, strict=True)
        if start < end
    ]


def flatten_links(
    examples: Sequence[Example], labels: Sequence[str], style: Style
) -> tuple[SpanTable, Integers]:
    """The spans of the examples that have links, placed as by `flatten`, and [links, 2] rows."""
    numbers = {label: number for number, label in enumerate(labels)}
    rows: set[tuple[int, int, int]] = set()
    links = []
    forms, first = Vocabulary(), 0
    for example in examples:
        if isinstance(example, Sentence):
            first += len(example.tokens)
            continue
        tokens = style.split([example.text], forms)
        if example.opinions is not None:
            placed = {
                span: (first + start, first + end, numbers[label])
                for span in example.spans
                for start, end, label in token_spans([span], tokens)
            }
            rows.update(placed.values())
            pairs = (pair for opinion in example.opinions for pair in linked_spans(opinion))
            links += [
                sorted((placed[a], placed[b])) for a, b in pairs if a in placed and b in placed
            ]
        first += len(tokens.ids)
    row_of = {row: number for number, row in enumerate(sorted(rows))}
    table = SpanTable(*np.array(list(row_of), dtype=np.int64).reshape(-1, 3).T)
    return table, np.array([[row_of[a], row_of[b]] for a, b in links], np.int64).reshape(-1, 2)
