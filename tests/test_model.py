"""What a loaded model of either task promises."""

import copy
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pyopinion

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
