import csv
import gzip
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
import torch

import pyopinion
from pyopinion import model as contract
from pyopinion.cli.main import _COMMANDS, main

MODELS = Path(__file__).parents[1] / "saved_models"
SPANS, RATINGS = MODELS / "spans-default.model", MODELS / "ratings-default.model"
COMMAND = [sys.executable, "-m", "pyopinion"]
TEXTS = ["Residents praised the plan. It is a terrible mistake.", "", "null", "A lovely café!"]

both_tasks = pytest.mark.parametrize("model", [SPANS, RATINGS], ids=["spans", "ratings"])


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that holds reviews.csv, and returns its stdout or its error."""
    monkeypatch.chdir(tmp_path)
    with Path("reviews.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["Stars", "Review"], *((5, text) for text in TEXTS)])

    def run(*words, fails=False):
        status = main([str(word) for word in words])
        out, error = capsys.readouterr()
        assert status == fails, error
        assert not fails or error.count("\n") == 1
        return error if fails else out

    return run


def on_a_terminal(*words):
    """What a command shows when its stdout and stderr are a terminal."""
    screen, terminal = pty.openpty()
    colour = os.environ | {"NO_COLOR": ""}
    with subprocess.Popen([*COMMAND, *words], stdout=terminal, stderr=terminal, env=colour):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux reports the end
            while block := os.read(screen, 4096):
                shown += block
    os.close(screen)
    return shown.decode()


def test_help_has_examples_and_does_not_import_torch():
    script = f"""
import contextlib, io, sys
from pyopinion.cli.main import main
for command in {["", *_COMMANDS]}:
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    assert "examples:" in text.getvalue(), command
    assert "torch" not in sys.modules, command
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_predict_imports_no_other_slow_library(run):
    script = f"""
import sys
from pyopinion.cli.main import main
for model in {[str(SPANS), str(RATINGS)]}:
    assert main(["predict", model, "reviews.csv"]) == 0
slow = {{"torch._dynamo", "sympy", "scipy", "gensim", "pyarrow", "matplotlib"}} & set(sys.modules)
assert not slow, slow
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@both_tasks
def test_predict_writes_what_python_returns(run, model):
    Path("lines.txt.gz").write_bytes(gzip.compress("\r\n".join(TEXTS).encode("utf-16")))
    written = run("predict", model, "reviews.csv")
    assert run("predict", model, "lines.txt.gz") == written
    for line, prediction in zip(
        written.splitlines(), pyopinion.load(model).predict(TEXTS), strict=True
    ):
        assert json.loads(line).items() >= prediction.to_json().items()


@both_tasks
def test_chunks_keep_the_order(model, monkeypatch):
    loaded = pyopinion.load(model)
    together = [next(iter(p.to_json().values())) for p in loaded.predict(TEXTS * 3)]
    monkeypatch.setattr(contract, "CHUNK_TEXTS", 5)
    endless = (TEXTS[index % len(TEXTS)] for index in count())
    assert [
        next(iter(p.to_json().values())) for p in islice(loaded.stream(endless), 12)
    ] == together


@both_tasks
def test_predict_takes_a_list_of_strings(model):
    loaded = pyopinion.load(model)
    assert loaded.predict([]) == []
    assert len(loaded.predict(["great fun " * 15_000, "\ud83d"])) == 2
    with pytest.raises(TypeError, match="not one string"):
        loaded.predict("Fine.")
    with pytest.raises(TypeError, match=r"texts\[1\].*nan"):
        loaded.predict(["Fine.", float("nan")])


@both_tasks
def test_out_picks_the_format_by_name(run, model):
    run("predict", model, "reviews.csv", "--out", "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [(row["Stars"], row["Review"]) for row in csv.DictReader(file)] == [
            ("5", t) for t in TEXTS
        ]
    run("predict", model, "reviews.csv", "--out", "out.html")
    page = Path("out.html").read_text("utf-8")
    assert page.count("<article>") == len(TEXTS)
    assert "</mark>" in page.partition("</main>")[0]


def test_predicted_spans_read_back_as_a_corpus(run):
    for name in ("out.jsonl", "out.conll"):
        run("predict", SPANS, "reviews.csv", "--out", name)
        assert json.loads(run("evaluate", SPANS, name, "--json"))["all"]["exact"]["f1"] == 1


def test_evaluate_ratings(run):
    labels = [rating.label for rating in pyopinion.load(RATINGS).predict(filter(None, TEXTS))]
    assert labels[1] is None  # "null" is no word that the model knows
    scores = json.loads(run("evaluate", RATINGS, "reviews.csv", "--json"))
    assert (scores["documents"], scores["accuracy"]) == (2, pytest.approx(labels.count("5") / 2))
    assert "accuracy" in run("evaluate", RATINGS, "reviews.csv").lower()


def test_faults_are_one_line_and_lose_nothing(run):
    shutil.copy(RATINGS, "model")
    Path("cut").write_bytes(RATINGS.read_bytes()[:-9])
    Path("bad.jsonl").write_text('{"text": "fine"}\n{"text": oops}\n')
    Path("old.csv").write_text("precious")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for command, message in {
        "predict absent reviews.csv": "absent: no such file",
        "predict model absent": "absent: no such file",
        "predict model .": ".: is a directory",
        "predict cut reviews.csv": "cut: the model is truncated",
        "predict reviews.csv model": "reviews.csv: this is not a pyopinion model",
        "predict model bad.jsonl --out old.csv": "bad.jsonl:2: invalid JSON",
        "predict model reviews.csv --text Body": "no column 'Body' among 'Stars', 'Review'",
        "predict model reviews.csv --out reviews.csv": "would overwrite an input",
        "predict model reviews.csv --out out.xlsx": "give --format",
        "predict model reviews.csv --format conll": "ratings cannot be written as conll",
        "predict model reviews.csv --device abacus": "abacus",
        "train ratings absent --out nowhere/model": "nowhere/model: cannot be written",
        "train spans absent --out nowhere/model": "nowhere/model: cannot be written",
        "train ratings reviews.csv --out reviews.csv": "is not a model",
    }.items():
        assert message in run(*command.split(), fails=True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_pipe_gets_each_answer_at_once_and_may_close():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "predict", SPANS], text=True, **pipes) as process:
        for text in ("First.", "Second."):
            print(text, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["text"] == text
        process.stdout.close()
        print("Third.", file=process.stdin, flush=True)
        assert (process.wait(60), process.stderr.read()) == (0, "")


def test_a_terminal_gets_colour_and_a_bar(run):
    assert "\x1b[1;3" in on_a_terminal("predict", SPANS, "reviews.csv")
    Path("lines.txt").write_text("Fine.\n" * 9)
    assert re.search(
        "predicting .* left", on_a_terminal("predict", SPANS, "lines.txt", "--out", "out.csv")
    )
    train = ("train", "spans", SPANS.with_suffix(".jsonl"), "--epochs", "1", "--out", "model")
    assert re.search("training .* left", on_a_terminal(*train))


def test_the_demo_shows_both_tasks(run):
    shown = run("demo")
    assert " DSE]" in shown
    assert ", expected " in shown
    assert "mentions  positive  negative" in shown


@both_tasks
def test_a_json_file_is_json(run, model):
    run("predict", model, "reviews.csv", "--out", "out.json")
    lines = run("predict", model, "reviews.csv").splitlines()
    assert json.loads(Path("out.json").read_text()) == list(map(json.loads, lines))


def test_a_killed_command_leaves_nothing_behind(tmp_path):
    command = [*COMMAND, "predict", RATINGS, "--out", tmp_path / "out.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"Fine.\n")
        process.stdin.flush()
        while not any(path.stat().st_size for path in tmp_path.glob("*/out.csv")):
            assert process.poll() is None
            time.sleep(0.05)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("library", [torch, np])
def test_running_out_of_memory_is_one_line(run, monkeypatch, library):
    monkeypatch.setattr(contract.Model, "stream", lambda *_, **__: library.empty(2**55))
    assert "out of memory" in run("predict", RATINGS, "reviews.csv", fails=True)


def test_idle_threads_soon_sleep(run):
    waits = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")
    env = {name: value for name, value in os.environ.items() if name not in waits}
    command = [*COMMAND, "predict", RATINGS, "reviews.csv"]
    done = subprocess.run(command, env=env | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True)
    assert 0 < int(re.search(rb"GOMP_SPINCOUNT = '(\d+)'", done.stderr)[1]) <= 10_000


def test_the_report_shows_the_inputs_own_stars(run):
    assert run("predict", RATINGS, "reviews.csv", "--format", "html").count("<strong>5<") == 4


def test_rating_errors_come_worst_first(run):
    praise = "Wonderful, I love it!"
    Path("gold.csv").write_text(
        f'text,stars\n"{praise}",4\n"{praise}",5.0\n,1\n"{praise}",1\nBad,\n'
    )
    assert "accuracy" in run("evaluate", RATINGS, "gold.csv", "--errors", "errors.json")
    found = json.loads(Path("errors.json").read_text())
    assert [(e["row"], e["gold"], e["label"], e["text"]) for e in found] == [
        (4, "1", "5", praise),
        (1, "4", "5", praise),
    ]
    for suffix, shown in {"csv": "row,text,gold,", "txt": "row 4: gold 1", "html": ">1<"}.items():
        run("evaluate", RATINGS, "gold.csv", "--errors", f"errors.{suffix}")
        assert shown in Path(f"errors.{suffix}").read_text()
    assert "overwrite" in run("evaluate", RATINGS, "gold.csv", "--errors", "gold.csv", fails=True)


def test_span_errors_come_worst_first(run):
    (right,) = (found.to_json() for found in pyopinion.load(SPANS).predict(TEXTS[:1]))
    wider = right | {"spans": [[0, right["spans"][0]["end"], "DSE"], *right["spans"][1:]]}
    other = right | {"spans": [[0, 9, "NEW"]]}
    Path("gold.jsonl").write_text("\n".join(map(json.dumps, [wider, right, other])))
    run("evaluate", SPANS, "gold.jsonl", "--errors", "errors.jsonl")
    found = list(map(json.loads, Path("errors.jsonl").read_text().splitlines()))
    assert [error["row"] for error in found] == [3, 1]
    assert (found[0]["gold"]["spans"][0]["label"], found[0]["spans"]) == ("NEW", right["spans"])
    forms = {"csv": "gold DSE", "txt": "gold: [Residents NEW]", "html": '"NEW"', "conll": "B-DSE"}
    for suffix, shown in forms.items():
        run("evaluate", SPANS, "gold.jsonl", "--errors", f"errors.{suffix}")
        assert shown in Path(f"errors.{suffix}").read_text()


@pytest.mark.parametrize("task", ["spans", "ratings"])
def test_training_and_evaluation_take_an_encoding(run, task):
    rows = {"spans": "Он O\nрад B\n\n", "ratings": "text,label\n" + "хорошо,5\nплохо,1\n"}[task]
    Path("data").write_text(rows * 3, "cp1251")
    train = "train", task, "data", "--epochs", "30", "--out", "model", "--quiet"
    assert "--encoding" in run(*train, fails=True)
    run(*train, "--encoding", "cp1251")
    assert "1" in run("evaluate", "model", "data", "--encoding", "cp1251")


def test_predict_takes_a_precision(run):
    written = run("predict", RATINGS, "reviews.csv", "--precision", "int8").splitlines()
    expected = pyopinion.load(RATINGS, precision="int8").predict(TEXTS)
    assert list(map(json.loads, written)) == [rating.to_json() for rating in expected]
