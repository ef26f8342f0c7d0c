"""`pyopinion tune` through the harness, whose times mean nothing, and the planner's tables."""

import json

import pytest
import torch
from cuda_host import forget_devices
from gpu_owner import as_gpu_owner, timing_little

import pyopinion
from pyopinion import nn
from pyopinion.cli.main import main
from pyopinion.diagnostics import tuning
from pyopinion.nn.backends.cuda import plan, tables
from pyopinion.nn.backends.cuda.shapes import (
    CLUSTER,
    CUDNN,
    FMA,
    KINDS,
    STEPWISE,
    TENSOR_CORES,
    THIN,
    Format,
    Shape,
)

DEVICE = torch.device("cpu")
CARD = "emulator, 132 multiprocessors"
HALF = Format.FLOAT16


@pytest.fixture(autouse=True)
def _small_survey():
    with timing_little():  # which also restores the survey
        yield


def saved_times():
    forget_devices()
    return plan.card_of(DEVICE).table.times


def test_tune_saves_a_table_that_later_plans_follow(capsys):
    tuning.SURVEY = tuning.SURVEY._replace(formats=(Format.TF32, HALF))
    with as_gpu_owner() as controls:
        controls.multiprocessors = 1
        assert main(["tune"]) == 0
        times = saved_times()
        for shape, seconds in times.items():
            assert set(seconds) - {CUDNN} == set(plan.candidates(DEVICE, *shape[:3]))
            assert (CUDNN in seconds) == (shape.cell != "gated")
            ours = {kind: time for kind, time in seconds.items() if kind != CUDNN}
            chosen = plan.choose(shape, DEVICE)
            assert ours[chosen.kind] == min(ours.values())
            assert bool(chosen.cudnn) == (min(seconds.values()) < min(ours.values()))
        assert str(tables.users_path(plan.card_of(DEVICE).name)) in capsys.readouterr().out
    assert len(times) == 4 * 2 * 2 and {kind for row in times.values() for kind in row} == {
        *KINDS,
        CUDNN,
    }
    assert not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("checked", [(40,), ()], ids=["against the reference", "in a race"])
def test_a_wrong_kernel_is_reported_and_left_out(capsys, checked):
    tuning.SURVEY = tuning.SURVEY._replace(checked_widths=checked, widths=(40,))
    with as_gpu_owner() as controls:
        controls.multiprocessors, controls.skipped_delivery = 2, 2
        assert main(["tune"]) == 1
        assert {kind for row in saved_times().values() for kind in row} == {*KINDS, CUDNN} - {
            CLUSTER
        }
    assert "FAILED: the cluster kernel differs" in capsys.readouterr().out


def test_an_unwritable_target_is_refused_before_any_work(capsys, tmp_path):
    with as_gpu_owner() as controls:
        controls.launches = 0
        assert main(["tune", "--copy", str(tmp_path)]) == 1
        assert controls.launches == 0
    assert "cannot be written" in capsys.readouterr().err


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_tune_without_a_gpu_says_so(capsys):
    assert main(["tune"]) == 1
    assert "torch sees no GPU" in capsys.readouterr().err


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    forget_devices()


def table_won_by(kind):
    return tables.as_text({Shape("lstm", HALF, 64, 8, False): {kind: 1e-4, STEPWISE: 1e-3}}, CARD)


def explained():
    layer = nn.LSTM(3, 20, dtype=torch.float16)
    return str(pyopinion.explain(layer, torch.zeros(4, 2, 3, dtype=torch.float16)))


def test_the_users_table_comes_before_the_shipped_one_and_that_before_estimates(emulator):
    assert FMA in explained() and "by estimate" in explained()
    write(tables.SHIPPED / tables.file_name(CARD), table_won_by(THIN))
    assert THIN in explained() and "shipped for this card" in explained()
    write(tables.users_path(CARD), table_won_by(CLUSTER))
    assert CLUSTER in explained() and "your table" in explained()


def test_a_table_serves_only_its_card_and_versions(emulator, monkeypatch):
    write(tables.users_path(CARD), table_won_by(THIN))
    emulator.multiprocessors = 60
    assert "by estimate" in explained()
    emulator.multiprocessors = 132
    monkeypatch.setattr(torch, "__version__", "9.9.9")
    forget_devices()
    assert "by estimate" in explained()


def test_a_process_keeps_its_plans_when_the_table_changes(emulator):
    before = explained()
    tables.users_path(CARD).parent.mkdir(parents=True)
    tables.users_path(CARD).write_text(table_won_by(THIN))
    plan.choose.cache_clear()
    assert explained() == before


def changed(**fields):
    content = json.loads(table_won_by(CLUSTER))
    content["rows"][0] |= fields
    return json.dumps(content)


@pytest.mark.parametrize(
    "text",
    [
        "",
        b"\xff\x00\xfe",
        "[]",
        "[" * 100_000,
        table_won_by(CLUSTER)[:-20],
        table_won_by(CLUSTER).replace("132", "60"),
        table_won_by(CLUSTER).replace('"version": 1', '"version": 2'),
        table_won_by("warp drive"),
        changed(scans=0),
        changed(hidden="64"),
        changed(format="int3"),
        changed(cell=["lstm"]),
        changed(ragged="no"),
        changed(seconds={CLUSTER: float("nan")}),
        changed(seconds={CLUSTER: "fast"}),
        changed(seconds=[CLUSTER]),
    ],
    ids=range(16),
)
def test_a_damaged_table_is_ignored_with_a_warning(emulator, text):
    write(tables.SHIPPED / tables.file_name(CARD), table_won_by(THIN))
    write(tables.users_path(CARD), text)
    with pytest.warns(UserWarning, match="is damaged .* `pyopinion tune` makes a new one"):
        assert THIN in explained()


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (Shape("lstm", HALF, 20, 1, False), THIN),
        (Shape("lstm", HALF, 64, 0, False), THIN),
        (Shape("lstm", HALF, 64, 100, False), TENSOR_CORES),  # nearer to 1,024 than to 8, by ratio
        (Shape("lstm", HALF, 63, 100, False), FMA),  # the winner needs an even size
        (Shape("lstm", HALF, 130, 8, False), CLUSTER),  # it is padded to the wider kernel's size
        (Shape("lstm", HALF, 2000, 8, False), CUDNN),
        (Shape("relu", HALF, 64, 8, True), THIN),  # timed as tanh
        (Shape("gru", HALF, 64, 8, False), FMA),  # not in the table
    ],
)
def test_shapes_between_those_measured(emulator, shape, expected):
    times = {
        Shape("lstm", HALF, 64, 8, False): {THIN: 1, FMA: 2, TENSOR_CORES: 3, CUDNN: 4},
        Shape("lstm", HALF, 64, 1024, False): {TENSOR_CORES: 1, FMA: 2, THIN: 3, CUDNN: 4},
        Shape("lstm", HALF, 512, 8, False): {CLUSTER: 1, CUDNN: 2, STEPWISE: 3},
        Shape("tanh", HALF, 64, 8, True): {THIN: 1, FMA: 2},
    }
    write(tables.users_path(CARD), tables.as_text(times, CARD))
    chosen = plan.choose(shape, DEVICE)
    assert (CUDNN if chosen.cudnn else chosen.kind) == expected
