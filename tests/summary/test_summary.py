import csv
import io
import json
import re
from pathlib import Path

import linked_sample
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyopinion
from pyopinion import model as contract
from pyopinion import ratings, spans
from pyopinion.cli.main import main
from pyopinion.errors import InputError
from pyopinion.summary import english, summarize
from pyopinion.summary.render import write_summary
from pyopinion.summary.targets import _aspects_of

MODELS = Path(__file__).parents[1] / "saved_models"
STARS = MODELS / "ratings-default.model"
PRAISE, COMPLAINT = "The {} was wonderful and perfect.", "The {} was terrible and awful."
TOKENS = ("but", "the", "room", "is", ".", ";", "awful", "<br/>", "é")
MARKUP = "<script>alert(1)</script><img src=x> $title"


@pytest.fixture(scope="module")
def model():
    return pyopinion.load(STARS)


def counts(aspects):
    return [(aspect.name, aspect.mentions, aspect.positive, aspect.negative) for aspect in aspects]


def written(summary, form):
    out = io.StringIO()
    write_summary(summary, out, form, MARKUP)
    return out.getvalue()


def test_aspects_are_found_counted_and_quoted(model, monkeypatch):
    monkeypatch.setattr(contract, "CHUNK_TEXTS", 3)
    texts = [PRAISE.format("room"), "", COMPLAINT.format("rooms"), PRAISE.format("room")]
    texts += [COMPLAINT.format("battery life")] * 2 + ["The thing is, the thing is good."]
    summary = summarize(model, iter(texts))
    assert summary.texts == 7
    assert counts(summary.aspects) == [("room", 3, 2, 1), ("battery life", 2, 0, 2)]
    assert [(q.row, q.polarity, q.text) for q in summary.aspects[0].quotes] == [
        (1, "positive", texts[0]),
        (3, "negative", texts[2]),
    ]
    assert counts(summarize(model, texts, top=1).aspects) == [("room", 3, 2, 1)]


def test_the_product_itself_and_adverbs_are_no_aspects(model):
    texts = ["I love this dress. The dress is good. The back is awful. I sent it back."] * 3
    assert [(a.name, a.mentions) for a in summarize(model, texts).aspects] == [("back", 3)]


def test_but_divides_a_sentence(model):
    text = "The room was wonderful and perfect, but the food was terrible and awful."
    summary = summarize(model, [text], aspects="Food, room,pool")
    assert counts(summary.aspects) == [("Food", 1, 0, 1), ("room", 1, 1, 0), ("pool", 0, 0, 0)]
    assert summary.aspects[0].quotes[0].text == "the food was terrible and awful."


def test_named_aspects_and_polar_classes_work_in_another_language():
    reviews = [("Отель отличный.", "positive"), ("Ужин ужасный.", "negative")]
    reviews += [("Ужин отличный.", "positive"), ("Отель ужасный.", "negative")]
    model = ratings.train(reviews, quiet=True)
    texts = ["Отель отличный. Ужин ужасный."]
    found = summarize(model, texts, aspects=["отель", "ужин"])
    assert counts(found.aspects) == [("отель", 1, 1, 0), ("ужин", 1, 0, 1)]
    with pytest.warns(UserWarning, match="only in English"):
        assert summarize(model, texts).aspects == []


def test_a_clear_difference_comes_first_and_a_small_group_makes_none(model):
    rows = [("big", PRAISE)] * 60 + [("tiny", COMPLAINT)] + [("bad", COMPLAINT)] * 15
    rows += [("other", PRAISE), ("other", PRAISE), (None, COMPLAINT)] * 20
    table = pandas.DataFrame([(s, t.format("room")) for s, t in rows], columns=["Shop", "Said"])
    summary = summarize(model, table, text="Said", by="Shop")
    assert [(group.name, group.texts) for group in summary.groups[:2]] == [("", 20), ("bad", 15)]
    assert (summary.groups[-1].name, summary.groups[-1].aspects[0].contrast) == ("tiny", 0)
    assert "bad, room: 100% negative, against 17% elsewhere" in str(summary)
    first = next(csv.DictReader(io.StringIO(written(summary, "csv"))))
    assert (first["Shop"], first["aspect"], first["negative"]) == ("", "room", "20")


def test_users_text_stays_text_and_the_page_does_not_grow(model):
    def summary(copies, group, extra):
        text = f"{extra} the room was terrible and awful"
        table = pandas.DataFrame({"text": [text] * copies, group: [group] * copies})
        return summarize(model, table, by=group, aspects=["room", extra])

    hostile = summary(2, MARKUP, "=" + MARKUP)
    tags = [
        set(re.findall(r"<(\w+)", written(s, "html"))) for s in (hostile, summary(2, "a", "so"))
    ]
    assert tags[0] == tags[1] and "script" not in tags[0]
    cells = [cell for row in csv.reader(io.StringIO(written(hostile, "csv"))) for cell in row]
    assert not any(cell.startswith("=") for cell in cells)
    small, large = (len(written(summary(n, "a", "so"), "html")) for n in (20, 2000))
    assert large < small + 100


@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from(TOKENS), max_size=7)))
def test_every_quote_is_from_its_row(model, texts):
    texts = list(map(" ".join, texts))
    for aspect in summarize(model, texts, aspects="room,the room,é é,but").aspects:
        assert aspect.mentions >= aspect.positive + aspect.negative
        assert all(aspect.name in q.text and q.text in texts[q.row - 1] for q in aspect.quotes)


def test_a_linked_taggers_targets_are_the_aspects():
    records = linked_sample.records(300)
    tagger = spans.train(records, hidden=24, layers=1, members=1, rate=0.02, epochs=15, quiet=True)
    texts = [record["text"] for record in records[:40]]
    targets = {
        (row, opinion.target, opinion.polarity)
        for row, found in enumerate(tagger.predict(texts))
        for opinion in found.opinions
        if opinion.target
    }
    summary = summarize(tagger, texts, top=100)
    assert sum(a.positive for a in summary.aspects) == sum(t[2] == "Positive" for t in targets) > 5
    assert sum(a.mentions for a in summary.aspects) == len(targets)
    first = summary.aspects[0]
    assert all(first.name in q.text.lower() and q.text in texts[q.row - 1] for q in first.quotes)
    assert counts(summarize(tagger, texts, aspects=[first.name]).aspects) == counts([first])


def test_targets_lose_articles_pronouns_and_plurals():
    assert _aspects_of("All the Rooms", []) == [("room", "rooms")]
    assert _aspects_of("it", []) == _aspects_of("this", []) == []
    for pair in ("battery batteries", "dress dresses", "size sizes", "bus buses", "foot feet"):
        assert len(set(map(english.stem, pair.split()))) == 1
    for pair in ("cut cute", "short shorts", "suit suite"):
        assert len(set(map(english.stem, pair.split()))) == 2


def test_the_command_writes_what_python_returns(model, tmp_path, capsys):
    path = tmp_path / "reviews.txt"
    path.write_text(f"{PRAISE}\n{COMPLAINT}\n".format("room", "room"))
    summary = summarize(model, path)
    assert main(["summarize", str(STARS), str(path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == summary.to_json()
    for suffix in ("html", "json", "csv", "txt"):
        assert main(["summarize", str(STARS), str(path), "--out", f"{tmp_path}/a.{suffix}"]) == 0
        summary.save(tmp_path / f"b.{suffix}", "reviews.txt")
        assert (tmp_path / f"a.{suffix}").read_bytes() == (tmp_path / f"b.{suffix}").read_bytes()


def test_what_cannot_be_summarised_is_refused(model):
    topics = ratings.train([("a", "sport"), ("b", "news")], epochs=1, quiet=True)
    table = pandas.DataFrame({"text": ["a"]})
    for own, options, message in [
        (pyopinion.load(MODELS / "spans-default.model"), {}, "does not link"),
        (topics, {}, "this model's are news, sport"),
        (model, {"by": "Shop"}, "no column 'Shop'"),
        (model, {"aspects": " , "}, "no aspect is named"),
        (model, {"top": 0}, "at least 1"),
    ]:
        with pytest.raises(InputError, match=message):
            summarize(own, table, **options)
