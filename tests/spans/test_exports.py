"""Corpora as annotation tools and shared tasks write them."""

import json

import pyarrow
import pytest

from pyopinion.errors import InputError
from pyopinion.spans import Sentence, read_corpus


@pytest.fixture
def save(tmp_path):
    def save(content, name="corpus"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def found(source):
    def words(example, span):
        if isinstance(example, Sentence):
            return " ".join(example.tokens[span.start : span.end])
        return span.text

    return [[(words(e, span), span.label) for span in e.spans] for e in read_corpus(source)]


def region(text, words, label="X", kind="labels", on="text", **changes):
    start = text.index(words)
    value = {"start": start, "end": start + len(words), "text": words, kind: [label], **changes}
    return {"type": kind, "to_name": on, "value": value}


def task(data, *results, **annotation):
    return {"data": data, "annotations": [{"result": list(results), **annotation}]}


@pytest.mark.parametrize("stated", [False, True])
@pytest.mark.parametrize(
    "size",
    [
        len,
        lambda text: len(text.encode("utf-16-le")) // 2,
        lambda text: len(text.replace("\r\n", "\n")),
        lambda text: len(text.replace("\r\n", "\n").encode("utf-16-le")) // 2,
        lambda text: len(text.encode()),
    ],
)
def test_offsets_are_read_in_their_files_unit(save, size, stated):
    records = []
    # In the second text, one UTF-16 unit further on is a whole word too.
    for before, words in ("🎉🎉🎉 Tea\r\nwas ", "splendid"), ("🎉🎉 ", "a"), ("Café\r\n", "noisy"):
        span = {"start": size(before), "end": size(before + words), "label": "X"}
        spans = [span | {"text": words} if stated else span]
        records.append({"text": before + words + " b and more", "spans": spans})
    expected = [[("splendid", "X")], [("a", "X")], [("noisy", "X")]]
    assert found(save(records)) == found(records) == expected


def test_offsets_that_cut_many_words_are_refused(save):
    inclusive_ends = [{"text": "A splendid stay", "label": [[2, 9, "X"]]}] * 3
    with pytest.raises(InputError, match=r"3 of 3 spans start or end inside a word.*the end"):
        read_corpus(save(inclusive_ends))
    assert len(read_corpus(inclusive_ends + [("A splendid stay", [(2, 10)])] * 12)) == 15
    assert found([("房间很干净", [(2, 4, "X")])] * 9) == [[("很干", "X")]] * 9


def test_label_studio_leaves_out_what_nobody_labelled(save):
    text = "A splendid stay"
    second_try = task({"text": text}, was_cancelled=True)
    second_try["annotations"].append({"result": [region(text, "stay")]})
    tasks = [
        task({"text": "Skipped"}, was_cancelled=True),
        {"data": {"text": "Unseen"}, "annotations": []},
        task({"text": "No opinion"}),
        second_try,
    ]
    with pytest.warns(UserWarning, match="2 skipped, rejected or unlabelled tasks are left out"):
        assert found(save(tasks)) == [[], [("stay", "X")]]


def test_label_studio_keeps_every_control_and_field(save):
    data = {"url": "a long address that nobody labels", "Head": "So dim", "essay": "The lamp hums"}
    results = [
        region(data["essay"], "lamp", "Thing", on="a"),
        region(data["essay"], "hums", ["Bad", "Noise"], "taxonomy", on="a"),
        region(data["Head"], "dim", "Bad", on="b"),
    ]
    assert found(save([task(data, *results)])) == [
        [("lamp", "Thing"), ("hums", "Bad/Noise")],
        [("dim", "Bad")],
    ]
    things, opinions = ([region(data["essay"], w, w.upper())["value"]] for w in ("lamp", "hums"))
    minimal = [data | {"label": things, "opinion": opinions, "annotation_id": 1}]
    assert found(save(minimal)) == [[("lamp", "LAMP"), ("hums", "HUMS")]]


def test_stated_texts_a_little_off_are_counted(save):
    text = "Very warm.\nThe zip broke"
    results = [
        region(text, "Very warm"),
        region(text, "broke", end=len(text) - 1),
        region(text, "warm.\nThe"),
    ]
    results[0]["value"]["text"], results[2]["value"]["text"] = "ery warm", "warm.\\nThe"
    with pytest.warns(UserWarning, match="2 of the stated texts differ"):
        (spans,) = found(save([task({"text": text}, *results)]))
    assert [words for words, _ in spans] == ["Very warm", "warm.\nThe", "broke"]


@pytest.mark.parametrize(
    ("content", "spans"),
    [
        ("so B-POS O\nwarm I-POS B-POS\nbut O O\nthin B-NEG O\n", "so warm/POS thin/NEG"),
        (
            "so B-POS O\nwarm I-POS B-HEAT\nbut O O\nthin B-NEG O\n",
            "so warm/POS warm/HEAT thin/NEG",
        ),
        (
            "so B-A RB B-NP _\nwarm I-A JJ B-VP B-B\nbut O CC O _\nthin O JJ O _\n",
            "so warm/A warm/B",
        ),
        ("41 so O\n42 warm B-A\n43 but O\n44 thin O\n", "warm/A"),
        ("d1 0 so O\nd1 1 warm B-A\nd1 2 but O\nd1 3 thin O\n", "warm/A"),
        ("1-2 sowarm _\n1 so O\n2 warm B-A\n2.1 is O\n3 but O\n4 thin O\n", "warm/A"),
        ("# global.columns = DOC FORM X\nx so O\nx warm B-A\nx but O\nx thin O\n", "warm/A"),
        ("so -X- _ O\nwarm -X- _ B-Very good\nbut -X- _ O\nthin -X- _ O\n", "warm/Very good"),
    ],
)
def test_conll_columns(save, content, spans):
    assert read_corpus(save(content))[0].tokens == ("so", "warm", "but", "thin")
    assert " ".join(map("/".join, found(save(content))[0])) == spans


def test_tokens_with_their_tags(save):
    records = [{"id": 7, "tokens": ["Too", "thin"], "ner_tags": ["B-NEG", "I-NEG"]}]
    for source in save(records), records, pyarrow.Table.from_pylist(records):
        assert read_corpus(source) == [Sentence(("Too", "thin"), ((0, 2, "NEG"),))]


def test_brat(save):
    save("Warm.\r\nNot at all thin", "a.txt")
    notes = "R1\tAbout Arg1:T1 Arg2:T2\n#1\tAnnotatorNotes T1\tsure\n"
    path = save(f"T1\tPOS 0 4\tWarm\nT2\tPOS 7 10;18 22\tNot thin\n{notes}", "a.ann")
    for source in path, path.with_suffix(".txt"), path.parent:
        assert found(source) == [[("Warm", "POS"), ("Not", "POS"), ("thin", "POS")]]


@pytest.mark.parametrize(
    "terms",
    [
        '<aspectTerms><aspectTerm term="R&amp;B" from="4" to="7"/></aspectTerms>',
        '<Opinions><Opinion target="R&amp;B" from="4" to="7"/><Opinion target="NULL"/></Opinions>',
    ],
)
def test_semeval_xml(save, terms):
    sentences = f"<sentence><text>The R&amp;B is loud</text>{terms}</sentence>"
    content = f"<sentences>{sentences}<sentence><text>Hm</text></sentence></sentences>"
    assert found(save(content)) == [[("R&B", "Target")], []]


def test_aste(save):
    triplets = "[([0, 1], [3], 'POS'), ([0, 1], [5, 7], 'NEG')]"
    first, second = read_corpus(save(f"Fish soup is hot , not very good####{triplets}\nHm####[]\n"))
    assert [
        ([s.text for s in o.target], [s.text for s in o.expression], o.polarity)
        for o in first.opinions
    ] == [(["Fish soup"], ["hot"], "Positive"), (["Fish soup"], ["not", "good"], "Negative")]
    assert (len(first.spans), second.opinions) == (4, ())
    assert read_corpus([first]) == read_corpus(save([first.to_json()])) == [first]


def test_an_encoding_can_be_named(tmp_path):
    (path := tmp_path / "corpus").write_bytes("a O\nплохо B\n".encode("cp1251"))
    with pytest.raises(InputError, match=r"corpus:2: .*--encoding"):
        read_corpus(path)
    assert read_corpus(path, encoding="cp1251")[0].tokens == ("a", "плохо")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("#FORMAT=WebAnno TSV 3.2\n\n1-1\t0-2\tSo\t_\n", "WebAnno TSV: export it as CoNLL"),
        ('<xmi:XMI xmlns:xmi="x"/>', "UIMA XMI"),
        ("<sentences><sentence>", "invalid XML"),
        ("1\tSo\tso\tADV\tRB\t_\t0\troot\t_\t_\n", "CoNLL-U"),
        ('{"tokens": ["a"], "ner_tags": [3]}', "not 3: write each tag's name"),
        ("a####[]\na b####[([2], [0], 'POS')]", "corpus:2: there is no token 2 among 2"),
        ("a b####[([1], [0], 'GOOD')]", "corpus:1: expected a text and its triplets"),
        ("a B O\nb O B\n", "two columns hold tags of the same label"),
        ("a B-X O\n" * 20 + "b X O\n", "corpus:21: expected a tag, as elsewhere in its column"),
    ],
)
def test_faults_are_named(save, content, message):
    with pytest.raises(InputError, match=message):
        read_corpus(save(content))
