"""Both tasks on a pretended GPU: the CPU's results, with no mixed devices and few waits."""

import re

import linked_sample
import numpy as np
import pytest
import torch
from pretend_gpu import DEVICE, pretend_gpu

import pyopinion
from pyopinion import ratings, spans
from pyopinion.ratings.demo import SAMPLE
from pyopinion.spans import chain, demo
from pyopinion.training.descent import Descent

TEXTS = ["Residents praised the plan. It is a terrible mistake.", "", "A lovely room!"]
TAGGER = {"data": demo.sample(), "hidden": 8, "layers": 2}
CASES = {
    "tagger": (spans.train, TAGGER),
    "paper's tagger": (spans.train, TAGGER | {"recipe": "paper"}),
    "linked tagger": (spans.train, TAGGER | {"data": linked_sample.records(100)}),
    "classifier": (ratings.train, {"data": SAMPLE}),
    "paper's classifier": (ratings.train, {"data": SAMPLE, "recipe": "paper"}),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*nothing but O")


def waits_by_epoch(monkeypatch, waits):
    counts, learn = [], Descent.learn

    def counting(descent, *arguments):
        before = len(waits), int(descent.updates)
        loss = learn(descent, *arguments)
        counts.append((waits[before[0] :], int(descent.updates) - before[1]))
        return loss

    monkeypatch.setattr(Descent, "learn", counting)
    return counts


def numbers(model):
    found = model.predict(TEXTS, explain=True)
    if model.task == "spans":
        return [
            number for text in found for s in text.spans for number in (s.start, s.end, s.score)
        ]
    return [x for r in found for x in (*r.probabilities.values(), *(s.effect for s in r.sentences))]


@pytest.mark.parametrize("case", CASES)
def test_updates_never_wait_and_give_the_cpus_model(case, monkeypatch, tmp_path):
    train, options = CASES[case]
    options = options | {"epochs": 2, "quiet": True}
    with pretend_gpu() as waits:
        # In here too, since layers that start on the meta device now draw random numbers there.
        on_cpu = train(**options, device="cpu")
        epochs = waits_by_epoch(monkeypatch, waits)
        model = train(**options, device=DEVICE, out=tmp_path / "model")
        loaded = pyopinion.load(tmp_path / "model", DEVICE)
        assert model.device == loaded.device == DEVICE
        np.testing.assert_allclose(numbers(loaded), numbers(on_cpu), atol=2e-3)
        scores = (re.findall(r"[\d.]+", str(m.evaluate(options["data"]))) for m in (loaded, on_cpu))
        np.testing.assert_allclose(*(np.array(own, float) for own in scores), atol=2e-3)
        torch.testing.assert_close(
            {name: value.cpu() for name, value in model.to_file().tensors.items()},
            on_cpu.to_file().tensors,
            atol=2e-3,
            rtol=0,
        )
    # Only the loss is read: at the first update, and twice at the epoch's end.
    assert all(found == ["_local_scalar_dense"] * 3 for found, _ in epochs), epochs


def test_a_chain_of_many_labels_waits_once_an_update(monkeypatch):
    monkeypatch.setattr(chain, "_MOST_SCANNED_TAGS", 0)
    with pretend_gpu() as waits:
        epochs = waits_by_epoch(monkeypatch, waits)
        spans.train(**TAGGER, epochs=1, quiet=True, device=DEVICE)
    ((found, updates),) = epochs
    assert len(found) == updates + 3


def test_the_pretence_sees_waits_and_mixed_devices():
    with pretend_gpu() as waits:
        values = torch.arange(3.0).to(DEVICE)
        assert values[values > 0].sum().item() == 3
        assert waits == ["_to_copy", "index", "_local_scalar_dense"]
        with pytest.raises(AssertionError, match="mixes devices"):
            values + torch.ones(3)
