"""What a loaded model of either task promises."""

import copy
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pandas
import polars
import pyarrow
import pytest

import pyopinion
from pyopinion import ratings
from pyopinion.nn.extension import native
from pyopinion.ratings.demo import SAMPLE

MODELS = Path(__file__).parent / "saved_models"
TEXTS = ["Residents praised the plan. It is a terrible mistake.", "", "A lovely room!"]
PATHS = [MODELS / "spans-default.model", MODELS / "ratings-default.model"]


@pytest.fixture(params=PATHS, ids=["spans", "ratings"])
def path(request):
    return request.param


def test_a_loaded_model_does_not_depend_on_its_file(path, tmp_path):
    own = shutil.copy(path, tmp_path / "model")
    model = pyopinion.load(own, "cpu")
    with own.open("r+b") as file:
        file.write(bytes(own.stat().st_size))
    assert model.predict(TEXTS) == pyopinion.load(path, "cpu").predict(TEXTS)


def test_a_model_pickles_and_copies(path):
    model = pyopinion.load(path)
    expected = model.predict(TEXTS)
    assert pickle.loads(pickle.dumps(model)).predict(TEXTS) == expected
    assert copy.deepcopy(model).predict(TEXTS) == expected


def test_models_work_in_forked_and_spawned_pools():
    script = f"""
import multiprocessing, pyopinion, torch
torch.set_num_threads(2)
models = [pyopinion.load(path, "cpu") for path in {list(map(str, PATHS))}]
texts = {TEXTS} * 200
def labels(found):
    return [[s[:4] for s in f.spans] if hasattr(f, "spans") else f.label for f in found]
expected = [labels(model.predict(texts)) for model in models]
for method in ("fork", "spawn"):
    with multiprocessing.get_context(method).Pool(1) as pool:
        found = [labels(pool.apply_async(model.predict, [texts]).get(120)) for model in models]
    assert found == expected
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_table_or_mapping_is_never_iterated_as_texts(path):
    with pytest.raises(TypeError, match="not a table"):
        pyopinion.load(path).predict({"text": TEXTS})


@pytest.mark.parametrize("frame", [pandas.DataFrame, polars.DataFrame, pyarrow.table])
def test_data_frames_are_read_as_files_are(path, frame):
    model, texts = pyopinion.load(path), [text or None for text in TEXTS]
    expected = model.predict(TEXTS)
    table = frame({"Stars": [1, 2, 3], "Review Text": texts, "Other": TEXTS[::-1]})
    assert model.predict(table) == model.predict(table["Review Text"]) == expected
    assert model.predict(table, text="Other") == model.predict(TEXTS[::-1])
    with pytest.raises(pyopinion.InputError, match="no text column found among 'a', 'b'"):
        model.predict(frame({"a": TEXTS, "b": TEXTS}))


def test_a_data_frame_trains_the_model_that_its_file_does(tmp_path):
    table = pandas.read_csv(SAMPLE).set_axis(["Said", "Gave"], axis=1)
    options = {"epochs": 1, "quiet": True, "device": "cpu"}
    model = ratings.train(table, text="Said", label="Gave", out=tmp_path / "frame", **options)
    ratings.train(SAMPLE, out=tmp_path / "file", **options)
    assert (tmp_path / "frame").read_bytes() == (tmp_path / "file").read_bytes()
    assert model.evaluate(table, text="Said", label="Gave") == model.evaluate(SAMPLE)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_a_loaded_model_runs_frozen_and_saves_whole(path, precision, tmp_path):
    model, exact = pyopinion.load(path, "cpu", precision=precision), pyopinion.load(path, "cpu")
    assert f"frozen={precision}" in repr(model.network)
    found, expected = (m.predict(TEXTS)[0].to_json() for m in (model, exact))
    if model.task == "spans":
        assert model.evaluate(exact.predict(TEXTS))["all"].exact.f1 == 1
    else:
        assert found["probabilities"] == pytest.approx(expected["probabilities"], abs=0.02)
        rounds = len(native.products()[precision]) > 1  # the last product is float32's
        assert (found != expected) == rounds
    again = pickle.loads(pickle.dumps(model))
    assert (again.precision, again.predict(TEXTS)[0].to_json()) == (precision, found)
    model.save(tmp_path / "model")
    exact.save(tmp_path / "exact")
    assert (tmp_path / "model").read_bytes() == (tmp_path / "exact").read_bytes()


def test_precisions_that_cannot_run_are_refused(path):
    with pytest.raises(pyopinion.InputError, match="one of float32, bfloat16, int8"):
        pyopinion.load(path, precision="int4")
    with pytest.raises(pyopinion.InputError, match="only on the CPU"):
        pyopinion.load(path, "cuda", precision="int8")
