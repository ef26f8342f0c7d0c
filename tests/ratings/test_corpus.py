import contextlib
import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyopinion.errors import InputError
from pyopinion.ratings.corpus import Corpus
from pyopinion.ratings.formats import read_rows
from pyopinion.ratings.labels import Labels
from pyopinion.text.vocabulary import Vocabulary

ROWS = [("Très bon . Yes", "5"), ("null", "1"), ("So so", "2.5")]
TEXT_FORMATS = {
    "a.csv": "Id;Review Text;Rating\n" + "".join(f"7;{t};{r.replace('.', ',')}\n" for t, r in ROWS),
    "yelp.json": "".join(
        json.dumps({"stars": float(r), "useful": 1, "text": t}) + "\n" for t, r in ROWS
    ),
    "amazon.json": "".join(
        json.dumps({"overall": float(r), "reviewText": t, "summary": "x"}) + "\n" for t, r in ROWS
    ),
    "authors.ss": "".join(
        f"u1\t\tp/1\t\t{r}\t\t{t.replace('. ', '. <sssss> ')}\n" for t, r in ROWS
    ),
    "before.txt": "\n" + "".join(f"__label__{r} {t}\n\n" for t, r in ROWS),
    "after.txt": "".join(f"{t}\t__label__{r}\n" for t, r in ROWS),
}


def read(source, **columns):
    return Corpus.read(source, Vocabulary(), grow=True, **columns)


def content(source):
    vocabulary = Vocabulary()
    corpus = Corpus.read(source, vocabulary, grow=True)
    words = np.array(vocabulary.words())
    documents = [corpus.documents.select(np.array([i])) for i in corpus.usable]
    return sorted(
        (corpus.labels.names[target], " ".join(words[d.ids]), len(d.sentence_lengths))
        for d, target in zip(documents, corpus.targets[corpus.usable], strict=True)
    )


EXPECTED = [("1", "null", 1), ("2.5", "so so", 1), ("5", "très bon . yes", 2)]


@pytest.mark.parametrize("name", TEXT_FORMATS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "gzip"])
def test_every_format_gives_the_same_corpus(tmp_path, name, encoding):
    text = TEXT_FORMATS[name].replace("\n", "\r\n")
    (tmp_path / name).write_bytes(
        gzip.compress(text.encode()) if encoding == "gzip" else text.encode(encoding)
    )
    rows = read_rows(tmp_path / name, encoding="cp1252" if encoding == "cp1252" else None)
    assert content([(row.text, row.label) for row in rows]) == EXPECTED


def test_a_folder_for_each_class(tmp_path):
    for text, label in [*ROWS, ("unlabelled", "unsup"), ("hidden", ".git")]:
        (tmp_path / label).mkdir()
        (tmp_path / label / "0.txt").write_text(text, "utf-8")
        (tmp_path / label / ".DS_Store").write_bytes(b"\0")
    (tmp_path / "README").write_text("not a review")
    assert content(tmp_path) == content(ROWS) == EXPECTED
    with pytest.raises(InputError, match="found no folders"):
        read(tmp_path / "5")
    (tmp_path / "5" / "pos").mkdir()
    with pytest.raises(InputError, match="further folder pos"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("labels", "names", "targets"),
    [
        (["10", "4.0", 4, " 1 ", 7.0], ("1", "4", "7", "10"), [3, 1, 1, 0, 2]),
        (["4,5", "4.50", "-1", "-0", "0"], ("-1", "0", "4.5"), [2, 2, 0, 1, 1]),
        (["1", "N/A", None, float("nan"), "", "2"], ("1", "2"), [0, -1, -1, -1, -1, 1]),
        (["Pos", "neg", "pos ", "none", ""], ("neg", "none", "Pos"), [2, 0, 2, 1, -1]),
        (["1", "2", "3+"], ("1", "2", "3+"), [0, 1, 2]),
        (
            ["1", "1,000", "1000", "2,500.5", "0,125"],
            ("0.125", "1", "1000", "2500.5"),
            [1, 2, 2, 3, 0],
        ),
        (["4.0 out of 5 stars", "1,0 von 5 Sternen", "Rated 4/5"], ("1", "4"), [1, 0, 1]),
        (["10/10", "8 / 10", "2"], ("2", "8", "10"), [2, 1, 0]),
        (["★★★★☆", "⭐\ufe0f", "★★½", "4 stars", "1 star"], ("1", "2.5", "4"), [2, 0, 1, 2, 0]),
        (["5 - Excellent", "1 (poor)"], ("1", "5"), [1, 0]),
        (["3/4/2020", "1-2", "4 wheels"], ("1-2", "3/4/2020", "4 wheels"), [1, 0, 2]),
        (["1", "#DIV/0!", "#NAME?", "2"], ("1", "2"), [0, -1, -1, 1]),
        ([True, False], ("False", "True"), [1, 0]),
    ],
)
def test_labels(labels, names, targets):
    corpus = read([("text", label) for label in labels])
    assert (corpus.labels.names, corpus.targets.tolist()) == (names, targets)


def test_the_limit_counts_classes_and_not_their_spellings():
    spellings = [form % value for value in range(1000) for form in ("%d", "%d.0")]
    assert len(read([("text", label) for label in [*spellings, "N/A"]]).labels) == 1000


def test_two_scales_are_not_merged():
    with pytest.raises(InputError, match="'4/10' is on another scale than '4/5'"):
        read([("a", "4/5"), ("b", "4/10")])


def test_a_saved_models_names_stay_names():
    assert Labels(("10/10", "2/10")).values is None


def test_rows_without_text_or_label_are_counted():
    corpus = read([("a", 1), (" <br /> ", 9), (None, 1), ("b", None), ("c", 2)])
    assert (
        corpus.summary()
        == "2 reviews in 2 classes (rows skipped: 2 without text and 1 without a label)"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__label__1 a\n__label__1 __label__2 b\n", r"data:2: a review has one label"),
        ("u\t\tp\t\t1\t\ta\nstray\n", r"data:2: expected user, product, rating"),
        ("text,rating\n" + "a,1\n" * 20 + "b,five\n", r"data:22: the label 'five' is not a number"),
        ("text,label\n" + "".join(f"a,{n}\n" for n in range(1001)), r"data:1002: .* over 1,000"),
        ("text,rating\na,\n,1\n", r"none of the 2 rows has both"),
        ("alpha,beta\na,1\n", r"alpha.*beta"),
    ],
    ids=range(6),
)
def test_errors_name_the_line_and_the_cause(tmp_path, text, message):
    (tmp_path / "data").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "data")


def test_pairs_are_checked():
    with pytest.raises(TypeError, match=r"\(text, label\) pair"):
        read(["ab", "cd"])
    with pytest.raises(TypeError, match="must be a string"):
        read([(5, "swapped")])


@pytest.mark.parametrize("count", [2, 9, 10, 37, 990, 999, 4000])
def test_hold_out_of_a_sorted_file(count):
    corpus = read([(f"a{index}", 2 * index // count) for index in range(count)])
    training, dev = corpus.hold_out(seed=0)
    assert sorted([*training, *dev]) == list(range(count))
    assert len(dev) == count // 10
    assert abs(2 * corpus.targets[dev].sum() - len(dev)) <= 2


PIECES = [
    "__label__",
    "u\t\tp\t\t",
    "\t\t",
    "\t",
    "\n",
    "\r",
    " ",
    "1",
    "1e9",
    "-",
    ",",
    ".",
    "a",
    "<sssss>",
    "٣",
    "²",
    "\0",
    '"',
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(["__label__1 a\n", "u\t\tp\t\t1\t\ta\n", ""]), st.lists(st.sampled_from(PIECES))
)
def test_any_file_is_read_or_refused(tmp_path_factory, opening, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzzed"
    path.write_text(opening + "".join(pieces), "utf-8")
    with contextlib.suppress(InputError):
        corpus = read(path)
        assert set(corpus.targets[corpus.usable]) == set(range(len(corpus.labels)))
