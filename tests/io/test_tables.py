import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from contextlib import suppress

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from compression import zstd
from hypothesis import given, settings
from hypothesis import strategies as st

from pyopinion.errors import InputError
from pyopinion.io.files import MAX_RECORD
from pyopinion.io.tables import labelled_rows, open_table

pytestmark = pytest.mark.filterwarnings("ignore:.*above this header")

HEADER = ["id", "Review Text", "Rating"]
ROWS = [
    [1, 'Fine; a bit "loud", though', 4],
    [2, "null", 1],
    [3, "N/A", 2.5],
    [4, "Two\nlines\tand a tab", 5],
    [5, "", 3],
    [6, "The café’s “best” – €5", 5],
]
EXPECTED = [(text, str(label)) for _, text, label in ROWS]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
TITLED = [["Reviews", "", ""], ['Exported "today', "by", "us"], [], HEADER, [], *ROWS, ["", "", ""]]


def delimited(rows, separator=",", end="\n"):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows(rows)
    return out.getvalue().replace("\n", end)


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


def zipped(content, names=("reviews", "__MACOSX/._reviews")):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return out.getvalue()


def parquet():
    times = pyarrow.array(range(len(ROWS)), pyarrow.timestamp("ns"))
    table = pyarrow.Table.from_pylist(RECORDS).append_column("time", times)
    pyarrow.parquet.write_table(table, out := io.BytesIO())
    return out.getvalue()


FORMS = {
    "csv": delimited([HEADER, *ROWS]).encode(),
    "tsv": delimited([HEADER, *ROWS], "\t").encode(),
    "upper case": delimited([[name.upper() for name in HEADER], *ROWS]).encode(),
    "sep line": ("sep=;\n" + delimited([HEADER, *ROWS], ";")).encode(),
    "two files joined": delimited([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]).encode(),
    "jsonl": "\n\n".join(map(json.dumps, RECORDS)).encode(),
    "json": json.dumps(RECORDS).encode(),
    "indented json": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "parquet": parquet(),
    "xlsx": workbook([["Notes"], ["nothing"]], TITLED),
}


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def save(content, name="table"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return save


def labelled(path, **names):
    return [row[1:] for row in labelled_rows(path, **names)]


def texts(path, name=None, **options):
    with open_table(path, {"text": name}, or_lines=True, **options) as table:
        return [table.chosen_cells(row)[0] for row in table.rows]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_separators_encodings_line_ends_titles_and_blank_rows(save, separator, encoding, end):
    path = save(delimited(TITLED, separator, end).encode(encoding), "table.csv")
    named = encoding if encoding in ("utf-16-be", "cp1252") else None
    assert labelled(path, encoding=named) == EXPECTED
    assert texts(path, encoding=named) == [text for text, _ in EXPECTED]


@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd.compress, zipped]
)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows_whatever_its_name(save, form, pack):
    assert labelled(save(pack(FORMS[form]))) == EXPECTED


def test_windows_1252_may_first_show_late_in_a_file(save):
    path = save(("text,label\n" + "plain,1\n" * 20_000 + "café,2\n").encode("cp1252"))
    with pytest.raises(InputError, match=r"table:20002: .* not text in UTF-8.*--encoding cp1252"):
        labelled(path)
    assert labelled(path, encoding="cp1252")[-1] == ("café", "2")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('text\tlabel\n"Open\t1\nnext\t2\n', ['"Open', "next"]),
        ('text\tlabel\n"Open\t1\nsize 5"\t2\n', ['"Open', 'size 5"']),
        ('label\ttext\n1\t"Best" ever\n2\t"two\nlines"\n', ['"Best" ever', "two\nlines"]),
        ('{"text": "a\u2028b\x85c", "label": 1}\n', ["a\u2028b\x85c"]),
        ('{"label": 1}\n{"text": null}\n{"text": 7, "label": NaN}\n', ["", "", "7"]),
        ('label, text\n1, "a, b"\n', ["a, b"]),
        (
            'text,label\nsize 5" heels,1\nshort row\nlong row,1,,\n',
            ['size 5" heels', "short row", "long row"],
        ),
        ("text,label\npadded\0,1\n", ["padded\0"]),
        ("text,label\n" + "x" * 150_000 + ",1\n", ["x" * 150_000]),
    ],
    ids=range(9),
)
def test_these_are_text_not_faults(save, content, expected):
    assert [text for text, _ in labelled(save(content))] == expected


def test_columns_by_name_and_by_number(save):
    assert labelled(save("A b,C\nfine,1\n"), text="a_B", label="c") == [("fine", "1")]
    headerless = save('"5","Good, very"\n"1","Bad"\n')
    assert labelled(headerless, text="2", label="1") == [("Good, very", "5"), ("Bad", "1")]


def test_plain_text_is_a_text_a_line(save):
    lines = ["Nice place, review, to follow", "", '"Quoted', "text", "[sic] {x}"]
    assert texts(save("\r\n".join(lines), "lines.txt")) == lines
    assert texts(save("", "lines.txt")) == []
    assert texts(save("id\ttext\n1\tfine\n", "export.txt")) == ["fine"]


@pytest.mark.parametrize("write", [delimited, workbook])
@pytest.mark.parametrize(
    "rows",
    [
        [["Kind", "Avis"], ["review", "Bien"], ["comment", "Mal"]],
        [["Reviews"], ["Kind", "Avis"], ["a", "Bien"], ["b", "Mal"]],
    ],
)
def test_a_value_or_a_title_is_not_taken_for_the_header(save, write, rows):
    path = save(write(rows), "table.csv")
    with pytest.raises(InputError, match="no text column found among 'Kind', 'Avis'"):
        texts(path)
    assert texts(path, "avis") == ["Bien", "Mal"]


def test_no_row_is_lost_without_a_header(save):
    lines = ["Good, very", "Bad", "So;so", "Fine", "Meh"]
    assert texts(save("\n".join(lines), "table.csv"), "1") == lines


def test_a_table_of_one_column(save):
    path = save('Review\nGood, very good\n""\n\n"A, ""b"""\n"Best" ever\n', "table.csv")
    assert texts(path) == ["Good, very good", "", 'A, "b"', '"Best" ever']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "table: the file is empty"),
        ("Title\nfoo;bar\n1;2\n", "table:2: no text column found among 'foo', 'bar'.*--text"),
        ("text,stars,label\n", "several columns could be the label: 'stars', 'label'"),
        ("text,label\nfine,1\nso, so,2\n", "table:3: the row has 3 cells and the header has 2"),
        ('text,label\nfine,1\n"cut off,2\nnext,3\n', "table:3: a quoted cell is not closed"),
        ('{"text": "a", "label": 1}\n{"text": \n', "table:2: invalid JSON"),
        ('{"text": "a", "label": 1}\n[1]\n', "table:2: expected a JSON object"),
        ('{"text": ["a"], "label": 1}\n', "table:1: 'text' holds a list"),
        ('{"text": ' + "[" * 100_000, "table:1: the JSON nests too deeply"),
        ("text,label\n" + "x" * (MAX_RECORD + 1), "table:2: the line is over 10,000,000"),
        ('text,label\n"' + ("x" * 99_999 + "\n") * 101, "table:2: a cell is over 10,000,000"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0", "this is not text"),
        (gzip.compress(FORMS["csv"])[:-9], "gzip data is truncated"),
        (FORMS["parquet"][:-9], "Parquet file cannot be read"),
        (FORMS["xlsx"][:-99], "cannot be read as an Excel workbook"),
        (workbook(TITLED, TITLED), "the sheets .* all hold such a table"),
        (bz2.compress(FORMS["csv"])[:-9], "bzip2 data is truncated"),
        (lzma.compress(FORMS["csv"])[:-30], "xz data is truncated"),
        (zipped(FORMS["csv"], ["a.csv", "b.csv"]), r"holds 2 files \(a.csv, b.csv\)"),
        (zipped(b"", ["[Content_Types].xml", "word/document.xml"]), "a Word or PowerPoint"),
        (zstd.compress(FORMS["csv"])[:-3], "Zstandard data is truncated"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 20, "Zstandard data is truncated or damaged"),
        (b"SQLite format 3\0", "an SQLite database"),
        ("<?xml version='1.0'?>\n<rows/>", "this is XML or HTML"),
        ("text,label\n".encode("utf-16-le"), "--encoding utf-16-le"),
        ("text,label\rfine,1\rХорошо,5\r".encode("cp1251"), "table:3: .*--encoding"),
        ("text,label\r\n很好,5\r\n".encode("gbk"), "table:2: .*--encoding"),
        ('{"text": "a", "label": 1}\n{"essay": "b c"}\n', "table:2: the record has 'essay'"),
    ],
    ids=range(28),
)
def test_faults_name_the_file_the_line_and_the_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        labelled(save(content))


def test_a_mark_outranks_the_named_encoding(save):
    assert texts(save("café".encode("utf-8-sig")), encoding="cp1251") == ["café"]
    with pytest.raises(InputError, match="no text encoding named 'klingon'"):
        texts(save("a"), encoding="klingon")


def test_a_zip_archive_is_read_by_its_files_name(save):
    assert texts(save(zipped("Review\nFine\n", ["in/all.csv"]), "export.zip")) == ["Fine"]


@pytest.mark.parametrize(
    "lines",
    [
        ["Sorry,comment", "Lovely", "Too small"],
        ["Sorry,comment", "Nice, really"],
        ["Great;review"],
        ["Lovely", "Too small", "Feedback", "Slow"],
        ["Lovely", "Sorry,comment", "Too small", "Slow"],
        ["Lovely", "Slow", "Sorry,comment"],
    ],
)
def test_a_text_is_not_taken_for_the_header(save, lines):
    assert texts(save("\n".join(lines), "lines.txt")) == lines
    assert texts(save("\n".join(["Review", *lines]), "table.csv")) == lines
    if lines[0] == "Lovely":
        for content in "\n".join(lines), workbook([[line] for line in lines]):
            with pytest.raises(InputError, match="no text column found among 'Lovely'"):
                texts(save(content, "table.csv"))


def test_a_table_is_known_without_its_suffix(save):
    assert texts(save('name,comment\nAda,"Fine, thanks"\nBo,Poor\n')) == ["Fine, thanks", "Poor"]
    assert texts(save(",text\n0,Fine\n1,Poor\n")) == ["Fine", "Poor"]


def test_what_stands_above_the_header_is_reported(save):
    with pytest.warns(UserWarning, match="table.csv:2: .* left out: 'Survey 2024'"):
        assert texts(save("Survey 2024\nid,text\n1,Fine\n", "table.csv")) == ["Fine"]


@pytest.mark.parametrize("before", [1, 1500])
def test_records_may_rename_their_keys(save, before):
    records = [{"text": "a", "stars": 1, "summary": "x y"}] * before
    records += [{"Review": "b", "Stars": 2}, {"body": "c", "stars": 3}, {"summary": "x y"}]
    path = save("\n".join(map(json.dumps, records[: before + 1] + records[-2:])))
    assert texts(path)[-3:] == ["b", "c", ""]
    assert labelled(path, label="stars")[-3:] == [("b", "2"), ("c", "3"), ("", "")]


def test_a_key_beside_the_chosen_one_is_not_taken_for_it(save):
    records = [{"comment": "x", "score": 9}, {"text": "a", "comment": "y", "stars": 1, "score": 8}]
    assert labelled(save(json.dumps(records))) == [("", ""), ("a", "1")]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_frames_follow_the_rules_of_files(library):
    module = pytest.importorskip(library)
    make = getattr(module, "DataFrame", pyarrow.table)
    frame = make({"Review Text": ["Fine", None, "null"], "Stars": [4.0, 2.5, float("nan")]})
    assert labelled(frame) == [("Fine", "4"), ("", "2.5"), ("null", "")]
    assert texts(frame["Review Text"]) == texts(frame) == ["Fine", "", "null"]
    assert texts(frame[1:], "stars") == ["2.5", ""]
    with pytest.raises(InputError, match="no column 'Body' among 'Review Text', 'Stars'"):
        texts(frame, "Body")
    with pytest.raises(InputError, match="row 1: 'text' holds a list"):
        texts(make({"text": [["a"]]}))


def test_a_pandas_column_may_mix_words_and_numbers():
    frame = pytest.importorskip("pandas").DataFrame({"text": ["a", 7, None], "label": [1, "-", 2]})
    assert labelled(frame) == [("a", "1"), ("7", "-"), ("", "2")]


@settings(max_examples=300)
@given(st.lists(st.text('ab ,;|"\n\\é\u2028'), max_size=5), st.sampled_from(",;\t"), st.booleans())
def test_what_a_csv_writer_wrote_reads_back(save, reviews, separator, text_first):
    rows = [["text", "label"], *([review, "1"] for review in reviews)]
    path = save(delimited([row if text_first else row[::-1] for row in rows], separator))
    assert labelled(path) == [(review, "1") for review in reviews]


@settings(max_examples=1000)
@given(st.sampled_from(list(FORMS)), st.integers(0, 6000), st.integers(0, 9), st.binary(max_size=9))
def test_damage_gives_rows_or_an_input_error(save, form, start, length, patch):
    content = FORMS[form]
    start %= len(content)
    path = save(content[:start] + patch + content[start + length :])
    with suppress(InputError):
        assert all(isinstance(text, str) for text in texts(path))
        assert all(isinstance(label, str) for _, label in labelled(path))
