import csv
import gzip
import io
import json
from contextlib import suppress

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyopinion.errors import InputError
from pyopinion.io.files import MAX_RECORD
from pyopinion.io.tables import labelled_rows, open_table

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


def texts(path, name=None):
    with open_table(path, {"text": name}, or_lines=True) as table:
        return [table.chosen_cells(row)[0] for row in table.rows]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_separators_encodings_line_ends_titles_and_blank_rows(save, separator, encoding, end):
    path = save(delimited(TITLED, separator, end).encode(encoding), "table.csv")
    assert labelled(path) == EXPECTED
    assert texts(path) == [text for text, _ in EXPECTED]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows_whatever_its_name(save, form, pack):
    assert labelled(save(pack(FORMS[form]))) == EXPECTED


def test_windows_1252_may_first_show_late_in_a_file(save):
    path = save(("text,label\n" + "plain,1\n" * 20_000 + "café,2\n").encode("cp1252"))
    assert labelled(path)[-1] == ("café", "2")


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
    ],
    ids=range(16),
)
def test_faults_name_the_file_the_line_and_the_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        labelled(save(content))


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
