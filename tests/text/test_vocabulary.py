import contextlib
import unicodedata

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pyopinion.text.tokens import tokenize
from pyopinion.text.vocabulary import UNKNOWN, Vocabulary


def test_letter_case_falls_back():
    vocabulary = Vocabulary(["us", "US", "Paris", "école"])
    words = ["US", "Us", "us", "paris", "PARIS", "ÉCOLE", "rome"]
    expected = [2, 1, 1, 3, 3, 4, UNKNOWN]
    assert vocabulary.lookup(words).tolist() == expected
    assert tokenize([" ".join(words)], vocabulary).ids.tolist() == expected
    assert len(vocabulary) == 5


@pytest.mark.parametrize(
    "spellings",
    [
        ["(", "-LRB-", "-lrb-"],
        ['"', "``", "''", "“", "”"],
        ["n't", "n’t"],
        ["9/11", "9\\/11"],
        ["...", "…", "....."],
    ],
)
def test_spellings_share_an_id(spellings):
    vocabulary = Vocabulary()
    assert set(vocabulary.add(reversed(spellings))) == {1}
    assert vocabulary.words() == ["", spellings[0]]


def test_round_trip_of_many_and_odd_words():
    words = ["two words", "\ud800", "a\0", "a", "ÿ", "x" * 10_000]
    words += [f"{stem}{n}" for stem in ("w", "same prefix") for n in range(20_000)]
    loaded = Vocabulary.from_tensor(Vocabulary(words).to_tensor())
    assert loaded.words() == ["", *words]
    assert loaded.lookup(words).tolist() == list(range(1, len(words) + 1))
    assert loaded.add(["new", "a"]).tolist() == [len(words) + 1, 4]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0xFF, 0xFF, 0x61, 0xC3, 0x00]), max_size=30))
def test_damaged_bytes_raise_value_error_or_load(values):
    with contextlib.suppress(ValueError):
        vocabulary = Vocabulary.from_tensor(torch.tensor(values, dtype=torch.uint8))
        assert len(vocabulary) == values.count(0xFF)
        assert vocabulary.words()[vocabulary.lookup(["a"])[0]] in ("", "a")


@pytest.mark.parametrize("word", ["café", "Très", "한국", "が", "Việt"])
def test_accents_count_the_same_joined_or_apart(word):
    apart = unicodedata.normalize("NFD", word)
    vocabulary = Vocabulary([apart, word])
    assert apart != word and vocabulary.words() == ["", word]
    tokens = tokenize([f"{apart} {word}"], vocabulary)
    assert (tokens.ids.tolist(), tokens.ends[0]) == ([1, 1], len(apart))
