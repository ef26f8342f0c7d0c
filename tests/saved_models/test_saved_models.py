"""Models saved by earlier releases must load, and predict what they did then.

Never replace a file here. When the model file gains something, add a model that has it.
"""

import json
from pathlib import Path

import pytest

import pyopinion

MODELS = sorted(Path(__file__).parent.glob("*.model"))


def assert_holds(found, expected):
    """Later releases may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == (
            pytest.approx(expected, abs=1e-3) if isinstance(expected, float) else expected
        )


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_saved_model_predicts_as_it_did(path, tmp_path, monkeypatch):
    monkeypatch.chdir(path.parent)  # where their encoder is: a random one, from tiny_encoder.py
    recorded = [json.loads(line) for line in path.with_suffix(".jsonl").read_text().splitlines()]
    texts = [record.pop("text") for record in recorded]
    for text, record in zip(texts, recorded, strict=True):
        # What the first release got wrong: effects, and a label for a blank text.
        for sentence in record.get("sentences", []):
            del sentence["effect"]
        if not text and "label" in record:
            record |= {"label": None, "expected": None}
    model = pyopinion.load(path, "cpu")
    assert_holds([found.to_json() for found in model.predict(texts, explain=True)], recorded)
    model.save(tmp_path / "again")
    assert pyopinion.load(tmp_path / "again", "cpu").predict(texts) == pyopinion.load(
        path, "cpu"
    ).predict(texts)
