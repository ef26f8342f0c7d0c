import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pyopinion.spans import read_corpus
from pyopinion.spans.corpus import hold_out
from pyopinion.training.split import held_out

EXAMPLE = st.tuples(st.integers(0, 60), st.integers(0, 4), st.integers(0, 30))


@given(st.lists(EXAMPLE, min_size=1, max_size=120), st.integers(0, 9))
def test_no_copy_is_on_both_sides_and_training_keeps_every_label(examples, seed):
    contents, labels, documents = np.array(examples).T
    held = held_out(contents, np.arange(len(labels)), labels, seed, documents, at_least=1)
    assert not set(contents[held]) & set(contents[~held])
    assert (2 * np.bincount(labels[~held], minlength=5) >= np.bincount(labels, minlength=5)).all()


def test_a_rare_span_label_stays_in_training():
    examples = read_corpus((f"a {k}", [(0, 1, "RARE" if k == 7 else "X")]) for k in range(20))
    for seed in range(40):
        train, dev = hold_out(examples, seed)
        assert examples[7] in train
        assert len(dev) == 2


def test_copies_in_different_documents_stay_together():
    examples = read_corpus(
        {"text": f"a {k % 100}", "spans": [(0, 1, "X")], "document": str(k // 4)}
        for k in range(200)
    )
    train, dev = hold_out(examples, seed=0)
    assert len(dev) == 20
    assert not {example.text for example in train} & {example.text for example in dev}
