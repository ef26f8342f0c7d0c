import gzip
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pyopinion.errors import InputError
from pyopinion.spans import Sentence, Span, TaggedText, read_corpus
from pyopinion.spans.corpus import hold_out, partition
from pyopinion.spans.formats.conll import format_conll, parse_conll
from pyopinion.spans.formats.offsets import parse_records
from pyopinion.spans.tokenized import Style

FUZZ = settings(
    max_examples=200, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
TOKENS = ("very", "good", "cheap", "rooms", "here")
SPANS = ((0, 2, "OP"), (2, 3, "OP"), (3, 4, "AS"))
TEXT = "Naïve 😀 but very good"
TAGGED = TaggedText(TEXT, (Span(0, 5, "Naïve", "A"), Span(12, 21, "very good", "B")))


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "corpus"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_corpus(path, **options)

    return read


@pytest.mark.parametrize("separator", ["\t", " ", "   ", " NN B-NP ", "\tNN\t"])
@pytest.mark.parametrize(
    "tags",
    [
        "B-OP I-OP B-OP B-AS O",
        "I-OP I-OP B-OP I-AS O",
        "B-OP E-OP S-OP S-AS O",
        "B-OP L-OP U-OP U-AS O",
        "b_OP i_OP b_OP b_AS o",
    ],
)
def test_tag_schemes_and_separators(read, separator, tags):
    lines = [separator.join(row) for row in zip(TOKENS, tags.split(), strict=True)]
    content = "\n".join(lines).replace("B-NP", "B-VP", 1)
    assert read(content) == [Sentence(TOKENS, SPANS)]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n\n", "\n\t\n\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: "Token\tTag\n" + text,
        lambda text: "\n# sent_id = 1\n# text = vitamin B\n# a remark\n" + text,
    ],
)
def test_conll_as_people_save_it(read, save):
    assert read(save("café\tB\n!\tO\n\nno\tO\n")) == [
        Sentence(("café", "!"), ((0, 1, "OPINION"),)),
        Sentence(("no",)),
    ]


def test_awkward_tokens(read):
    content = "[ O\n8:00 AM B-T\nx O\n\n#1 B-T\n# O\n\n# O\n-- O\n"
    tokens = [("[", "8:00 AM", "x"), ("#1", "#"), ("#", "--")]
    assert [sentence.tokens for sentence in read(content)] == tokens


def test_numbered_tokens_and_documents(read):
    content = "-DOCSTART- -X- O\n\n1 a O\n2 b B\n\n1 c O\n-DOCSTART- -X- O\n1 d O\n"
    assert [(s.tokens, s.document) for s in read(content)] == [
        (("a", "b"), "1"),
        (("c",), "1"),
        (("d",), "2"),
    ]


def test_a_column_for_each_label(read):
    (sentence,) = read("a NN B-DSE O\nb VB I-DSE B-ESE\n")
    assert sentence.spans == ((0, 2, "DSE"), (1, 2, "ESE"))


@pytest.mark.parametrize(
    "record",
    [
        {"text": TEXT, **TAGGED.to_json()},
        {"Text": TEXT, "label": [[12, 21, "B"], [0, 5, "A"]], "id": 3},
        {"text": TEXT, "label": "positive", "entities": [[0.0, "5", "A"], [12, 21, "B"]]},
        {
            "text": TEXT,
            "entities": [
                {"start_offset": span.start, "end_offset": span.end, "label": span.label}
                for span in TAGGED.spans
            ],
        },
        {
            "data": {"text": TEXT},
            "annotations": [
                {
                    "result": [
                        {"type": "labels", "value": {"start": 0, "end": 5, "labels": ["A"]}},
                        {"type": "choices", "value": {"choices": ["good"]}},
                        {"type": "labels", "value": {"start": 12, "end": 21, "labels": ["B"]}},
                    ]
                }
            ],
        },
    ],
)
@pytest.mark.filterwarnings("ignore:.*left out")
def test_annotation_tools(read, record):
    rejected = {"text": "no", "answer": "reject"}
    assert read(f"{json.dumps(record)}\n\n{json.dumps(rejected)}\n") == [TAGGED]
    assert read(json.dumps([record], indent=1)) == [TAGGED]
    assert read_corpus([record]) == [TAGGED]


def test_semeval(read):
    opinion = {
        "Source": [["I"], ["0:1"]],
        "Target": [["it"], ["8:10"]],
        "Polar_expression": [["liked", "a lot"], ["2:7", "11:16"]],
        "Polarity": "Positive",
    }
    respelt = opinion | {"Polarity": "ｐｏｓｉｔｉｖｅ."}
    records = [
        {"sent_id": "review-7-1", "text": "I liked it a lot", "opinions": [opinion, respelt]},
        {"sent_id": "review-7-2", "text": "We left", "opinions": []},
    ]
    first, second = read(json.dumps(records))
    assert [(span.text, span.label) for span in first.spans] == [
        ("I", "Holder"),
        ("liked", "Positive"),
        ("it", "Target"),
        ("a lot", "Positive"),
    ]
    assert first.document == second.document == "review-7"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no examples"),
        ("a O\nb POSITIVE\n", r"corpus:2: expected a token and.*'b POSITIVE'"),
        ("a NN O\nb NN O\nc O\n", "corpus:3: the line has 2 columns where most have 3"),
        ("a B-X B-X\nb O O\n", "two columns hold tags of the same label"),
        ("text,label\ngood,1\n", "corpus:1: expected a token"),
        ('{"text": "ab", "spans": []}\n{"text": ', "corpus:2: invalid JSON"),
        ('{"text": "ab", "spans": [[1, 3, "X"]]}', "corpus:1: the span 1:3 is empty or outside"),
        ('[{"text": "ab", "spans": [[0.5, 1, "X"]]}]', "record 1: a span's start must be a whole"),
        (
            '{"text": "😀 ab cde", "spans": [{"start": 6, "end": 8, "text": "ab"}]}',
            "Unicode characters",
        ),
        ('{"text": "ab", "marks": [[0, 1, "X"]]}', "no record has a list named spans"),
        ('{"body": "ab", "spans": []}', 'a string named "text"'),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_examples_in_memory():
    spans = [(0, 5, "A"), (12, 21, "B")]
    assert read_corpus([(TEXT, spans), (TEXT, {"entities": spans}), TAGGED]) == [TAGGED] * 3
    assert read_corpus([(TOKENS, ["B-OP", "I-OP", "B-OP", "B-AS", "O"])]) == [
        Sentence(TOKENS, SPANS)
    ]
    for bad, message in [
        ("text", r"example 0: expected \(text, spans\)"),
        ((["a", "b"], ["O"]), "2 tokens and 1 tags"),
        ((["a"], [1]), "expected a tag"),
        (([1], ["O"]), "list of strings"),
        (Sentence(("a",), ((0, 2, "X"),)), "outside the 1 tokens"),
    ]:
        with pytest.raises(InputError, match=message):
            read_corpus([bad])


def test_mpqa_folder(mpqa_folder):
    train, dev, test = (read_corpus(mpqa_folder, 3, split) for split in ("train", "dev", None))
    assert {s.document for s in test} == {"d3"}
    assert {s.document for s in dev} == {"d10", "d11"}
    assert {s.document for s in train} == {f"d{k}" for k in range(10) if k != 3}
    assert {span.label for s in train for span in s.spans} == {"DSE", "ESE"}
    with pytest.raises(InputError, match="needs a --fold from 0 to 9"):
        read_corpus(mpqa_folder)
    with pytest.raises(InputError, match="only to an MPQA folder"):
        read_corpus(mpqa_folder / "dse.txt", 0)


def test_real_corpora(real_data):
    hotel = read_corpus(real_data / "hotel" / "train.txt")
    assert len(hotel) == 2451
    assert sum(len(sentence.spans) for sentence in hotel) >= 2608 + 2778
    assert len(read_corpus(real_data / "opener" / "test.json")) == 499
    assert len(read_corpus(real_data / "mpqa", 0)) == 734


def test_splits_keep_documents_and_copies_together():
    examples = read_corpus(Sentence((str(k),), ((0, 1, "X"),), str(k // 3)) for k in range(90))
    train, dev = hold_out(examples, seed=1)
    assert len(dev) == 9
    assert not {s.document for s in train} & {s.document for s in dev}
    parts = partition([TaggedText(str(k % 5)) for k in range(10)], 5, seed=0)
    assert parts[:5] == parts[5:]
    assert sorted(parts[:5]) == list(range(5))


def test_the_only_annotated_example_is_not_held_out():
    examples = read_corpus([Sentence(("a",), ((0, 1, "X"),)), Sentence(("b",))])
    for seed in range(4):
        assert hold_out(examples, seed) == (examples[:1], examples[1:])


@pytest.mark.parametrize(
    ("tokens", "style"),
    [
        ("It was n't well-known - no", Style()),
        ("it wasn't -LRB- so -RRB-", Style(lowercase=True, split_contractions=False)),
        ("A well - known place", Style(split_hyphens=True)),
    ],
)
def test_style_follows_the_corpus(tokens, style):
    assert Style.of([Sentence(tuple(tokens.split()))]) == style


@FUZZ
@given(st.lists(st.tuples(st.text("ab#-[é\"'", min_size=1, max_size=4), st.booleans()), min_size=1))
def test_written_conll_reads_back(rows):
    tokens = tuple(token for token, _ in rows)
    spans = tuple((k, k + 1, "X") for k, (_, marked) in enumerate(rows) if marked)
    assert parse_conll(format_conll(tokens, [spans], [len(tokens)]), "f") == [
        Sentence(tokens, spans)
    ]


@FUZZ
@given(st.lists(st.sampled_from([*"OBI#1- \t\n\n\x0c\u2028", "B-X", "-DOCSTART-", "word", "tag"])))
def test_fuzzed_conll_is_read_or_refused(pieces):
    try:
        sentences = parse_conll("".join(pieces), "f")
    except InputError:
        return
    assert all(0 <= a < b <= len(s.tokens) for s in sentences for a, b, _ in s.spans)


KEYS = "start end label labels text result type value Polar_expression Target Polarity"
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 2, 1.5, 1e400, "", "labels", "0:2", "ab"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=10,
)


@FUZZ
@given(st.sampled_from(["spans", "opinions", "annotations", "data", "text", "answer"]), VALUES)
def test_fuzzed_records_are_read_or_refused(key, value):
    for field in (value, [value]):
        try:
            texts = parse_records(json.dumps({"text": "ab cd", key: field}), "f")
        except InputError:
            continue
        assert all(t.text[s.start : s.end] == s.text != "" for t in texts for s in t.spans)
