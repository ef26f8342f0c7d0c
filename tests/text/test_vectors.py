import gzip
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyopinion.errors import InputError
from pyopinion.text.vectors import read_vectors

WORDS = [b"the", b"2", "café".encode(), "naï".encode()[:-1], b"the", "no\xa0break".encode(), b"#"]
READ = ["the", "2", "café", "na\ufffd", "no\xa0break", "#"]
MATRIX = np.random.default_rng(0).normal(size=(7, 4)).astype("<f4")


def binary(words=WORDS, matrix=MATRIX, end=b"\n"):
    entries = (word + b" " + row.tobytes() + end for word, row in zip(words, matrix, strict=True))
    return b"%d %d\n" % matrix.shape + b"".join(entries)


def glove(words=WORDS, end=b"\n", gap=b" "):
    rows = ([b"%.9g" % value for value in row] for row in MATRIX)
    return b"".join(gap.join([word, *row]) + end for word, row in zip(words, rows, strict=False))


FORMS = {
    "binary": binary(),
    "binary without line ends": binary(end=b""),
    "word2vec text": b"7 4\n" + glove(),
    "fastText": b"7 4\n" + glove(end=b" \n"),
    "GloVe": glove(),
    "GloVe with tabs": glove(gap=b"\t"),
    "Windows": b"\xef\xbb\xbf7 4\r\n" + glove(end=b"\r\n") + b"\r\n",
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("vectors") / "vectors"

    def read(content, **options):
        path.write_bytes(content)
        return read_vectors(path, **options)

    return read


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_vectors(read, form, pack):
    vectors = read(pack(FORMS[form]))
    assert vectors.words == READ
    np.testing.assert_array_equal(vectors.matrix, np.delete(MATRIX, 4, axis=0))


def test_words_may_hold_spaces(read):
    words = ["New York", ". . .", "route 66", " ", "web 2.0"]
    vectors = read(glove([word.encode() for word in words]))
    assert vectors.words == words
    np.testing.assert_array_equal(vectors.matrix, MATRIX[:5])


@pytest.mark.parametrize("form", ["binary without line ends", "word2vec text", "gzip"])
def test_a_truncated_file_is_an_error_wherever_it_is_cut(read, form):
    content = gzip.compress(glove()) if form == "gzip" else FORMS[form]
    # Text that ends inside its very last number cannot be told from text without a last line end.
    for length in range(content.rindex(b" ") + 1 if form == "word2vec text" else len(content)):
        with pytest.raises(InputError):
            read(content[:length])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2 3\nb 1 2\n", ":2: expected 3 numbers, found 2"),
        (b"a 1 2\nb 0.125 0.25 0.5\n", ":2: expected 2 numbers, found 3"),
        (b"a 1 2\nb 1 2\nc 1 x\n", ":3: expected a word and 2 numbers"),
        (b"a 1 2\nb 1 nan\n", ":2: the vector of 'b' is not finite"),
        (b"a 1 2\n" + b"b" * 400_000, ":2: the line is over"),
        (b"1 4\n" + b"b" * 400_000, "a word is over"),
        (b"1 999999999\n", ":1: not a file of word vectors"),
        (b"a 1 2\rb 1 2\r", ":1: lines of word vectors must end with LF"),
        (b"text,label\n", ":1: not a file of word vectors"),
        (b"\xba\x16\x4f\x2f\x0c", "use the .vec file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_name_the_line_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_only_the_kept_part_of_a_large_file_is_held(read):
    matrix = np.random.default_rng(0).random((20_000, 300), np.float32)
    content = binary([b"w%d" % index for index in range(len(matrix))], matrix)
    tracemalloc.start()
    vectors = read(content, wanted={"w19999", "absent"}, first=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert vectors.words == ["w0", "w1", "w19999"]
    np.testing.assert_array_equal(vectors.matrix, matrix[[0, 1, -1]])
    assert peak < len(content) / 4
    np.testing.assert_array_equal(read(content).matrix, matrix)


@settings(max_examples=500)
@given(
    st.sampled_from(list(FORMS.values())),
    st.integers(0, 400),
    st.integers(0, 9),
    st.binary(max_size=9),
)
def test_damage_gives_vectors_or_an_input_error(read, content, start, length, patch):
    start %= len(content)
    with suppress(InputError):
        vectors = read(content[:start] + patch + content[start + length :])
        assert len(set(vectors.words)) == len(vectors.matrix)
        assert np.isfinite(vectors.matrix).all()
