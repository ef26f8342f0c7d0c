"""What `predict` makes of pipes, and of its own input as its output."""

import csv
import io
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pyopinion.cli.main import main
from pyopinion.io.tables import open_table

MODEL = str(Path(__file__).parents[1] / "saved_models" / "spans-default.model")


@pytest.mark.parametrize(
    ("name", "exchanges"),
    [
        (None, [("\n", ""), ("Fine\n", "Fine")]),
        (None, [("Sorry,comment\n", "Sorry,comment"), ("Fine\n", "Fine")]),
        (None, [('id\ttext\n1\t"Best ever\n', '"Best ever'), ('2\t"a\nb"\n', "a\nb")]),
        (None, [('text\tid\n"Best ever\t1\n', '"Best ever'), ("Fine\t2\n", "Fine")]),
        ("body", [('body\n"Best ever\n', '"Best ever'), ("Fine\n", "Fine")]),
        (None, [('{"text": "a"}\n', "a"), ('{"review": "b"}\n', "b")]),
    ],
)
def test_a_pipes_row_is_read_without_waiting_for_the_next(monkeypatch, name, exchanges):
    def texts():
        with open_table("-", {"text": name}, or_lines=True) as table:
            yield from (table.chosen_cells(row)[0] for row in table.rows)

    reading, writing = os.pipe()
    with (
        os.fdopen(reading) as stdin,
        ThreadPoolExecutor(1) as server,
        os.fdopen(writing, "w") as client,
    ):
        monkeypatch.setattr(sys, "stdin", stdin)
        answers = texts()
        for request, text in exchanges:
            print(request, end="", file=client, flush=True)
            assert server.submit(next, answers).result(timeout=10) == text
        answers.close()


@pytest.mark.parametrize("file", ["-", "in.jsonl"])
def test_csv_has_a_column_for_every_key(tmp_path, monkeypatch, capsys, file):
    monkeypatch.chdir(tmp_path)
    records = [{"text": ""}] * 1001 + [{"text": "Fine", "shop": "north"}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))
    with Path("in.jsonl").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert main(["predict", MODEL, file, "--format", "csv"]) == 0
    *_, last = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (last["text"], last["shop"]) == ("Fine", "north")


def test_the_input_is_never_the_output(tmp_path, monkeypatch, capsys):
    (path := tmp_path / "in.jsonl").write_text(content := '{"text": "Fine", "shop": 1}\n')
    with path.open() as stdin, path.open("a") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", stdin)
        assert main(["predict", MODEL, "--out", str(path)]) == 1
        patch.setattr(sys, "stdout", stdout)
        assert main(["predict", MODEL, str(path)]) == 1
    assert capsys.readouterr().err.count("would overwrite an input") == 2
    assert path.read_text() == content


def test_an_encoding_can_be_named(tmp_path, capsys):
    (path := tmp_path / "in.txt").write_bytes("Хорошо".encode("cp1251"))
    assert main(["predict", MODEL, str(path)]) == 1
    assert main(["predict", MODEL, str(path), "--encoding", "cp1251"]) == 0
    assert json.loads(capsys.readouterr().out)["text"] == "Хорошо"
