import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval import metrics as seqeval

from pyopinion.errors import InputError
from pyopinion.spans import Scores, Sentence, score

WORDS = tuple("abcdefghij")


def scored(gold, predicted):
    return score([Sentence(WORDS, tuple(gold))], [Sentence(WORDS, tuple(predicted))])


def triple(measure):
    return pytest.approx((measure.precision, measure.recall, measure.f1))


@pytest.mark.parametrize(
    ("gold", "predicted", "proportional", "binary", "exact"),
    [
        # Two of the three predicted tokens are among the four gold ones.
        ([(0, 4)], [(2, 5)], (2 / 3, 1 / 2, 4 / 7), (1, 1, 1), (0, 0, 0)),
        # One prediction of six tokens covers gold spans of two and one; a third is missed.
        ([(0, 2), (4, 5), (8, 9)], [(0, 6)], (1 / 2, 2 / 3, 4 / 7), (1, 2 / 3, 4 / 5), (0, 0, 0)),
        # Two predictions inside one gold span of five tokens, and a false one.
        ([(0, 5)], [(0, 1), (2, 4), (7, 8)], (2 / 3, 3 / 5, 12 / 19), (2 / 3, 1, 4 / 5), (0, 0, 0)),
        # Touching is not overlapping.
        ([(0, 2), (5, 7)], [(2, 4), (5, 7)], (1 / 2,) * 3, (1 / 2,) * 3, (1 / 2,) * 3),
        # Gold spans that overlap each other credit a predicted token once.
        ([(0, 4), (2, 4)], [(2, 4)], (1, 3 / 4, 6 / 7), (1, 1, 1), (1, 1 / 2, 2 / 3)),
        ([(0, 1)], [], (0, 0, 0), (0, 0, 0), (0, 0, 0)),
        ([], [(0, 1)], (0, 0, 0), (0, 0, 0), (0, 0, 0)),
    ],
)
def test_cases_worked_out_on_paper(gold, predicted, proportional, binary, exact):
    scores = scored([(*s, "X") for s in gold], [(*s, "X") for s in predicted])["X"]
    assert triple(scores.proportional) == proportional
    assert triple(scores.binary) == binary
    assert triple(scores.exact) == exact


def test_all_pools_spans_and_labels_do_not_credit_each_other():
    scores = scored([(0, 2, "A"), (3, 4, "A"), (6, 8, "B")], [(0, 2, "A"), (3, 4, "B")])
    assert triple(scores["A"].proportional) == (1, 1 / 2, 2 / 3)
    assert triple(scores["B"].proportional) == (0, 0, 0)
    assert triple(scores["all"].proportional) == (1 / 2, 1 / 3, 2 / 5)
    assert list(scores.to_json()) == ["A", "B", "all"]
    assert Scores.from_json(scores.to_json()) == scores
    assert str(scores).splitlines()[2].split()[:4] == ["A", "100.0", "50.0", "66.7"]


@pytest.mark.parametrize("prefixes", ["BI", "IE", "BIES"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32 - 1))
def test_exact_match_agrees_with_seqeval(prefixes, seed):
    random = np.random.default_rng(seed)
    tags = ["O", *(f"{prefix}-{label}" for prefix in prefixes for label in "XY")]
    gold = [random.choice(tags, length).tolist() for length in random.integers(1, 9, 20)]
    predicted = [
        [t if random.random() < 0.7 else str(random.choice(tags)) for t in s] for s in gold
    ]
    ours = score(*([(["w"] * len(s), s) for s in side] for side in (gold, predicted)))["all"].exact
    theirs = (seqeval.precision_score, seqeval.recall_score, seqeval.f1_score)
    assert triple(ours) == tuple(measure(gold, predicted) for measure in theirs)


def test_raw_text_is_scored_on_the_gold_tokens():
    gold = [
        (
            ["``", "It", "was", "n't", "-LRB-", "so", "-RRB-", "bad", "''"],
            ["O", "O", "B", "I", "O", "O", "O", "B", "O"],
        ),
        (["Good\\/bad", "...", "yes"], ["B", "O", "O"]),
    ]
    text = "“It wasn’t (so) bad” Good/bad… yes"
    spans = [(text.index(part), text.index(part) + len(part)) for part in ("wasn’t", "bad", "Good")]
    assert score(gold, [(text, spans)])["all"].exact.f1 == 1


def test_different_text_is_refused_with_its_place():
    gold = [(["one", ",", "two", "three"], ["B", "O", "O", "O"])]
    with pytest.raises(InputError, match=r"gold token 4 .*onetwothree.*onetwofour"):
        score(gold, [(["one", ",", "two", "four"], ["B", "O", "O", "O"])])


def test_labels_that_cannot_be_scored_are_refused():
    with pytest.raises(InputError, match="none in common"):
        scored([(0, 1, "A")], [(0, 1, "B")])
    with pytest.raises(InputError, match="reserved"):
        scored([(0, 1, "all")], [(0, 1, "all")])


@pytest.mark.parametrize("labels", [("OP", "op"), ("é", "e\u0301")])
def test_two_spellings_of_a_label_are_not_taken_for_two_labels(labels):
    examples = [("good", [(0, 4, label)]) for label in labels]
    with pytest.raises(InputError, match="differ only in letter case or Unicode form"):
        score(examples, examples)
