"""Mentions from a ratings model: the polarity of each clause that names an aspect."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from pyopinion.errors import InputError
from pyopinion.ratings import Documents, RatingClassifier
from pyopinion.ratings.documents import quoted
from pyopinion.summary import english
from pyopinion.summary.aspects import Words
from pyopinion.summary.types import Mention
from pyopinion.text.ragged import edges
from pyopinion.text.tokens import Tokens

_NEUTRAL = 0.1  # of the largest possible effect
_QUOTE_WORDS = 6, 18  # shorter says little, and longer is about other things too
_NAMED_CLASSES = {"pos": 1, "positive": 1, "good": 1, "neg": -1, "negative": -1, "bad": -1}
_NAMED_CLASSES |= {"neu": 0, "neutral": 0, "mixed": 0}


def class_polarities(model: RatingClassifier) -> NDArray[np.float64]:
    """Each class's place on the scale, within -1 to 1."""
    if (values := model.classes.values) is None:
        if not {label.lower() for label in model.labels} <= _NAMED_CLASSES.keys():
            cause = "a summary needs labels that are numbers, or positive and negative"
            raise InputError(f"{cause}, and this model's are {', '.join(model.labels):.80}")
        values = np.array([_NAMED_CLASSES[label.lower()] for label in model.labels], np.float64)
    centred: NDArray[np.float64] = values - values.mean()
    return centred / (float(abs(centred).max()) or 1)


def stems_of(phrase: str) -> list[str]:
    words = Words([phrase])
    return [english.stem(words.forms[index]) for index in words.tokens.ids]


def clause_mentions(
    model: RatingClassifier, aspects: Sequence[str], texts: list[str]
) -> Iterator[Mention]:
    words = Words(texts)
    tokens = words.tokens
    ids = model.vocabulary.lookup(words.forms)[tokens.ids]
    documents = Documents(ids, tokens.sentence_lengths, tokens.sentence_counts)

    # The dividing word belongs to neither clause: the model would take it for a complaint.
    divides = words.among(english.CONTRASTS)
    opens = np.roll(divides, 1)
    opens[documents.sentence_edges[:-1]] = True
    firsts = np.flatnonzero(opens & ~divides)
    clause_of = np.cumsum(opens & ~divides) - 1
    lengths = np.bincount(clause_of[~divides], minlength=len(firsts))
    owners = np.searchsorted(documents.token_edges, firsts, side="right") - 1
    clauses = Documents(ids[~divides], lengths, np.bincount(owners, minlength=len(texts)))
    kept = Tokens(
        clauses.ids,
        tokens.starts[~divides],
        tokens.ends[~divides],
        lengths,
        clauses.sentence_counts,
    )
    polarity = model.leanings(clauses, quoted(texts, kept)) @ class_polarities(model)
    signs = (np.sign(polarity) * (abs(polarity) >= _NEUTRAL)).astype(int).tolist()

    numbers: dict[str, int] = {}
    stems = np.array([numbers.setdefault(english.stem(f), len(numbers)) for f in words.forms])
    adverbs = words.among(english.ADVERBS) & ~words.among(english.DEFINITE | {"in"}, -1)
    stems = np.where(divides, -1, stems[tokens.ids])
    found = []
    for phrase in map(stems_of, aspects):
        places = np.flatnonzero(stems[: max(len(stems) - len(phrase) + 1, 0)] >= 0)
        for offset, stem in enumerate(phrase):
            places = places[stems[places + offset] == numbers.get(stem, -2)]
        places = places[~adverbs[places] | (len(phrase) > 1)]
        places = places[clause_of[places] == clause_of[places + len(phrase) - 1]]
        found.append((phrase, places[np.unique(clause_of[places], return_index=True)[1]]))

    # A typical quote is clear, of middling length, and about its aspect alone.
    named = sum(np.bincount(clause_of[places], minlength=len(firsts)) for _, places in found)
    merits = abs(polarity) - 0.3 * named - 0.05 * abs(lengths - lengths.clip(*_QUOTE_WORDS))
    judged = words.among(english.LINKING_VERBS)
    lasts = np.flatnonzero(~divides)[edges(lengths)[1:] - 1]
    starts, ends = tokens.starts[firsts].tolist(), tokens.ends[lasts].tolist()
    for phrase, places in found:
        key, own = " ".join(phrase), clause_of[places]
        bonus = 0.3 * judged[np.minimum(places + len(phrase), len(judged) - 1)]
        for place, clause, owner, merit in zip(
            *(array.tolist() for array in (places, own, owners[own], merits[own] + bonus)),
            strict=True,
        ):
            name = texts[owner][tokens.starts[place] : tokens.ends[place + len(phrase) - 1]].lower()
            yield Mention(owner, key, name, signs[clause], merit, starts[clause], ends[clause])
