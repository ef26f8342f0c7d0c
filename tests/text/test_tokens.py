import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyopinion.text.tokens import tokenize
from pyopinion.text.vocabulary import Vocabulary


def cut(text, **options):
    """Canonical tokens, with | between sentences."""
    forms = Vocabulary()
    tokens = tokenize([text], forms, grow=True, **options)
    words = np.array(forms.words(), object)[tokens.ids]
    return " | ".join(map(" ".join, np.split(words, tokens.sentence_lengths.cumsum()[:-1])))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I can't, it wasn’t. THEY'RE Bob's", "I ca n't , it was n't . | THEY 'RE Bob 's"),
        ("We cannot; O'Neill's dogs' tails", "We can not ; O'Neill 's dogs ' tails"),
        ("“Fine” (really) — ‘so’ they say…", "\" Fine \" ( really ) -- ' so ' they say ..."),
        ("$3.50, 1,000, 8/10, 5% at 9:30 and/or", "$ 3.50 , 1,000 , 8/10 , 5 % at 9:30 and / or"),
        ("so-called U.S.-led AT&T e.g. this", "so-called U.S.-led AT&T e.g. this"),
        ("See www.a.org/x?y=1. Good :) &quot;ok&quot;", 'See www.a.org/x?y=1 . | Good :) " ok "'),
        ("l'hôtel qu'il aime", "l' hôtel qu' il aime"),
        ("यह अच्छा है। हाँ", "यह अच्छा है । | हाँ"),
        ("Плохо! Очень\xa0плохо", "Плохо ! | Очень плохо"),
        ("很好。ok❤️ a\ud800b", "很 好 。 | ok ❤️ a \ud800 b"),
        ("do n't -LRB- it 's -rrb- `` a \\/ b ''", "do n't ( it 's ) \" a / b \""),
    ],
)
def test_tokens(text, expected):
    assert cut(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("love it! so cute. runs small", "love it ! | so cute . | runs small"),
        ("Mr. W. Bush met Dr. No. He left", "Mr. W. Bush met Dr. No . | He left"),
        ("No. 5 is in the U.S. It sells", "No. 5 is in the U.S. | It sells"),
        ("The U.S. Army, Acme Inc. and I. Yes", "The U.S. Army , Acme Inc. and I . | Yes"),
        ('"Why?" he asked. "Go." so i did', '" Why ? " he asked . | " Go . " | so i did'),
        ("well... maybe... No?! no", "well ... maybe ... | No ? ! | no"),
        ("bad.Really at example.com", "bad . | Really at example . com"),
        ("good<br /><BR>bad<p>ugly <sssss> end", "good | bad | ugly | end"),
        ("good fit\r\nnice colour\n\nthanks", "good fit | nice colour | thanks"),
        ("word " * 14 + "\r\nwrapped\n", "word " * 14 + "wrapped"),
        ("word " * 14 + "\n\nnew", "word " * 14 + "| new"),
    ],
)
def test_sentences(text, expected):
    assert cut(text) == expected


def test_styles():
    text = "It wasn't well-known"
    assert cut(text, split_contractions=False) == "It wasn't well-known"
    assert cut(text, split_hyphens=True) == "It was n't well - known"
    assert cut("Écoute THE Extraordinary", lowercase=True) == "écoute the extraordinary"


def test_text_without_punctuation_is_cut_and_loses_nothing():
    tokens = tokenize(["word " * 2500], Vocabulary())
    assert tokens.sentence_lengths.tolist() == [1000, 1000, 500]


@pytest.mark.parametrize("unit", ["a.", "a-", "www.", "http://", "'", ". ", "U.S.-", "<", "\n"])
def test_long_repeats_are_not_quadratic(unit):
    text = unit * 300_000
    tokens = tokenize([text], Vocabulary(), grow=True)
    assert (tokens.ends - tokens.starts).sum() == len("".join(text.split()))


PIECES = [
    *"aAzZn't’.!?,-/\\:;()\"`&@[{_ \n\r09é…❤\u0301\ud800😀",
    "n't",
    "U.S.",
    "-LRB-",
    "www.",
    "cannot",
    "abcdefgh",
]
TEXTS = st.lists(
    st.sampled_from(PIECES)
    | st.characters(categories=["L", "M", "N", "P", "S"], exclude_characters="<")
).map("".join)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(TEXTS, max_size=4), st.booleans(), st.booleans())
def test_tokens_tile_any_text(texts, contractions, hyphens):
    forms = Vocabulary()
    style = {"split_contractions": contractions, "split_hyphens": hyphens}
    tokens = tokenize(texts, forms, grow=True, **style)
    assert (tokens.sentence_lengths > 0).all()
    assert tokens.sentence_lengths.sum() == len(tokens.ids)
    edges = np.r_[0, tokens.sentence_lengths.cumsum()][np.r_[0, tokens.sentence_counts.cumsum()]]
    for text, first, last in zip(texts, edges[:-1], edges[1:], strict=True):
        spans = zip(tokens.starts[first:last], tokens.ends[first:last], strict=True)
        pieces = [text[start:end] for start, end in spans]
        assert all(pieces)
        assert "".join(pieces) == "".join(text.split())
        assert forms.lookup(pieces).tolist() == tokens.ids[first:last].tolist()
        # The widest character decides how Python stores a string, and must change nothing else.
        wide = tokenize([text + " 😀"], forms, **style)
        assert wide.ids[:-1].tolist() == tokens.ids[first:last].tolist()


@pytest.mark.parametrize("texts", ["one string", [b"bytes"], [None]])
def test_only_strings_are_texts(texts):
    with pytest.raises(TypeError, match="string"):
        tokenize(texts, Vocabulary())
