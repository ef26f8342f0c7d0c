"""Small files, each after a fault met in a real export. They lie beside the real data."""

from pathlib import Path

import pytest

from pyopinion.errors import InputError
from pyopinion.ratings.formats import read_rows
from pyopinion.ratings.labels import Labels
from pyopinion.spans import Sentence, read_corpus

SPANS = {
    "doccano_utf16.jsonl": ["lovely/OPINION", "too hard/OPINION", "kind/OPINION"],
    "labelstudio_utf16.json": ["lovely/OPINION", "too hard/OPINION", "kind/OPINION"],
    "labelstudio_stale_text.json": ["Heats up fast./PRO flimsy/CON"],
    "labelstudio_field_name.json": ["superb/OPINION", "flimsy/OPINION"],
    "labelstudio_skipped.json": ["superb/OPINION", "flimsy/OPINION"],
    "labelstudio_label_space.conll": ["so flimsy/Very negative", "superb/Positive"],
    "conll_nested_columns.conll": ["truly superb/POS", "Flimsy/NEG"],
    "conllup_mwt.conllup": ["superb/OP", "bear/OP"],
    "hf_tokens.jsonl": ["superb/OPINION", "So flimsy/OPINION"],
    "absa2014.xml": ["kettle/Target"],
    "brat.ann": ["superb/OPINION"],
    "brat.txt": ["superb/OPINION"],
}
NOTES = {"labelstudio_stale_text.json": "1 of the stated", "labelstudio_skipped.json": "2 skipped"}


@pytest.fixture
def cases():
    if not (folder := Path(__file__).parents[2] / "shared" / "cases").is_dir():
        pytest.skip("the real exports are absent")
    return folder


@pytest.mark.parametrize("name", SPANS)
def test_spans(cases, name, recwarn):
    def shown(example, span):
        tokenised = isinstance(example, Sentence)
        words = " ".join(example.tokens[span.start : span.end]) if tokenised else span.text
        return f"{words}/{span.label}"

    examples = read_corpus(cases / name)
    assert [" ".join(shown(e, span) for span in e.spans) for e in examples] == SPANS[name]
    assert [NOTES[name] in str(note.message) for note in recwarn] == [True] * (name in NOTES)


def test_contractions_are_not_tokens(cases):
    sentences = read_corpus(cases / "conllup_mwt.conllup")
    assert [" ".join(s.tokens) for s in sentences] == ["A superb kettle", "can not bear it"]


def test_webanno_is_named(cases):
    with pytest.raises(InputError, match=r"WebAnno.*export it as CoNLL"):
        read_corpus(cases / "webanno.tsv")


@pytest.mark.parametrize(("name", "step"), [("stars_in_words.csv", 1), ("stars_out_of_ten.csv", 2)])
def test_scales(cases, name, step):
    labels = Labels.of(row.label for row in read_rows(cases / name))
    assert labels.values.tolist() == [step * stars for stars in range(1, 6)]


def test_cyrillic(cases):
    with pytest.raises(InputError, match="--encoding"):
        list(read_rows(cases / "russian_cp1251.csv"))
    rows = read_rows(cases / "russian_cp1251.csv", encoding="cp1251")
    assert all("А" <= row.text[0] <= "я" for row in rows)


@pytest.mark.parametrize("name", ["reviews.csv.zip", "reviews.csv.bz2"])
def test_archives(cases, name):
    assert sum(bool(row.text and row.label) for row in read_rows(cases / name)) == 40
