import csv
import io
import json
import os
import re
from html.parser import HTMLParser
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyopinion.output.formats import write_records
from pyopinion.output.renderer import Record, pieces
from pyopinion.ratings import Rating, SentenceEffect
from pyopinion.ratings.labels import Labels
from pyopinion.ratings.render import RatingRenderer
from pyopinion.spans import Span, TaggedText
from pyopinion.spans.render import SpanRenderer
from pyopinion.spans.tokenized import Style

MARKUP = """<script>alert(1)</script> & "it's" </p><!-- $title"""


def spans_source(labels, name="in.csv"):
    return SpanRenderer(labels, Style(), True), name, ["text"]


def ratings_source(labels, name="in.csv"):
    return RatingRenderer(Labels(labels), True), name, ["id", "predicted"]


SPANS, RATINGS = spans_source(["DSE", "ESE"]), ratings_source(("1", "5"))


def written(records, source, form, terminal=False):
    out = io.StringIO(newline="")
    out.isatty = lambda: terminal
    write_records(records, source[0], out, form, *source[1:])
    return out.getvalue()


def text_lines(records, source, colour):
    with patch.dict(os.environ, NO_COLOR=""):
        return iter(written(records, source, "text", colour).splitlines(keepends=True))


def tagged(text, *spans):
    found = tuple(Span(a, b, text[a:b], label, 0.5) for a, b, label in spans)
    return Record(text, [text], TaggedText(text, found))


OVERLAPPING = tagged("He fiercely denied it all.", (3, 18, "DSE"), (3, 11, "ESE"), (12, 25, "ESE"))
EFFECTS = SentenceEffect(0, 7, "Lovely.", 1.5), SentenceEffect(8, 18, "Too tight.", -0.5)
RATED = Record("Lovely. Too tight.", [7, None], Rating("5", {"1": 0.25, "5": 0.75}, 4.0, EFFECTS))


class Page(HTMLParser):
    def __init__(self, records, source):
        super().__init__()
        self.tags, self.attributes, self.paragraphs, self.marks = set(), set(), [], []
        self.inside = set()
        self.feed(written(records, source, "html"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)
        self.inside.add(tag)
        self.paragraphs += [""] * (tag == "p")

    def handle_endtag(self, tag):
        self.inside.discard(tag)

    def handle_data(self, data):
        if "p" in self.inside:
            self.paragraphs[-1] += data
            self.marks += [data] * ("mark" in self.inside)


def table(records, source):
    return list(csv.reader(io.StringIO(written(records, source, "csv"), newline="")))


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 10)), max_size=5))
def test_pieces_rebuild_the_text_and_every_mark(ranges):
    text = "0123456789"
    marks = [Span(a, min(a + n, 10), "", str(i)) for i, (a, n) in enumerate(ranges)]
    cut = list(pieces(text, marks))
    assert "".join(piece for piece, _, _ in cut) == text
    for mark in marks:
        assert (
            "".join(piece for piece, over, _ in cut if mark in over) == text[mark.start : mark.end]
        )
        assert sum(mark in ending for _, _, ending in cut) == 1


def test_text_output():
    assert list(text_lines([OVERLAPPING], SPANS, colour=False)) == [
        "He [[fiercely ESE] [denied DSE] it all ESE].\n"
    ]
    assert list(text_lines([RATED], RATINGS, colour=False)) == [
        "5 (75%, expected 4.0)  Lovely. [+1.50] Too tight. [-0.50]\n"
    ]
    assert "\x1b[31mToo tight.\x1b[0m" in next(text_lines([RATED], RATINGS, colour=True))


def test_text_cannot_command_the_terminal():
    record = tagged("a\x1b]0;title\x07\r\x9b2J\u202eb\ud83d")
    assert list(text_lines([record], SPANS, colour=True)) == [
        "a\\x1b]0;title\\x07\\r\\x9b2J\\u202eb\\ud83d\n"
    ]


def test_csv_keeps_the_columns_and_adds_its_own():
    assert table([OVERLAPPING], SPANS) == [
        ["text", "predicted DSE", "predicted ESE"],
        [OVERLAPPING.text, "fiercely denied", "fiercely | denied it all"],
    ]
    header, row = table([RATED], RATINGS)
    assert dict(zip(header, row, strict=True)) == {
        "id": "7",
        "predicted": "",
        "predicted (new)": "5",
        "expected": "4",
        "probability 1": "0.25",
        "probability 5": "0.75",
        "most up": "Lovely.",
        "most down": "Too tight.",
    }


@pytest.mark.parametrize(
    "text", ["=1+1", " =A1", "+A1", "-2+3", "@SUM(A1)", "\t1", "- nice", "-e1"]
)
def test_csv_cells_are_never_formulas(text):
    assert table([tagged(text, (0, len(text), "DSE"))], SPANS)[1] == [f"'{text}", f"'{text}", ""]


@pytest.mark.parametrize("text", ["-3", "+1.5", "-0,5", "-1e-05", "-", "a = b", 'two\n"lines"'])
def test_csv_leaves_other_cells_alone(text):
    assert table([tagged(text)], SPANS)[1][0] == text


def test_the_report_highlights_spans_and_sentences():
    page = Page([OVERLAPPING], SPANS)
    assert page.paragraphs == [OVERLAPPING.text]
    assert page.marks == ["fiercely", " ", "denied", " it all"]
    assert Page([RATED], RATINGS).marks == ["Lovely.", "Too tight."]


def test_markup_in_texts_labels_and_names_stays_text():
    clean = Page([OVERLAPPING], SPANS)
    page = Page([tagged(MARKUP, (1, 12, MARKUP))], spans_source([MARKUP], MARKUP))
    assert (page.tags, page.attributes, page.paragraphs) == (clean.tags, clean.attributes, [MARKUP])
    assert not page.attributes & {"src", "href"}

    rating = Record(MARKUP, [], Rating(MARKUP, {MARKUP: 1}))
    page = Page([rating], ratings_source((MARKUP,), MARKUP))
    assert (page.tags, page.paragraphs) == (Page([RATED], RATINGS).tags, [MARKUP])


def test_an_unrated_text_has_empty_cells_and_its_own_count():
    blank = Record("", [8, None], Rating(None, {"1": 0.25, "5": 0.75}, None, ()))
    assert table([blank], RATINGS)[1] == ["8", *[""] * 7]
    totals = written([RATED, blank], RATINGS, "html").partition("<aside>")[2]
    assert "<b>5</b> × 1" in totals
    assert "not rated × 1" in totals


def test_shades_share_one_scale():
    faint = Rating("5", {"1": 0.5, "5": 0.5}, 3.0, (SentenceEffect(0, 5, "Fine.", 0.1),))
    page = written([RATED, Record("Fine.", [], faint)], RATINGS, "html").partition("</main>")[0]
    assert re.findall(r"--strength:([\d.]+)", page) == ["0.75", "0.25", "0.05"]


@pytest.mark.parametrize("count", [0, 1, 3])
def test_json_is_one_array(count):
    assert (
        json.loads(written([RATED] * count, RATINGS, "json"))
        == [RATED.prediction.to_json()] * count
    )
