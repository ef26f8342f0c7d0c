import os
import resource
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import toy_job
from toy_job import SETTINGS, ToyJob, train

from pyopinion.errors import InputError, TrainingError
from pyopinion.io.model_file import ModelFile
from pyopinion.training.devices import pick_device
from pyopinion.training.run import Run


def interrupt_at(stop):
    def on_evaluate(epoch):
        if epoch == stop:
            raise KeyboardInterrupt

    return on_evaluate


def assert_same(left, right):
    torch.testing.assert_close(dict(left), dict(right), rtol=0, atol=0)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    path = tmp_path_factory.mktemp("unbroken") / "model"
    train(path)
    return path.read_bytes()


def test_it_learns_and_leaves_only_the_model(out, capsys):
    job = train(out)
    assert job.history[-1].loss < 0.7 * job.history[0].loss
    assert list(out.parent.iterdir()) == [out]
    assert_same(ModelFile.read(out).tensors, job.network.state_dict())
    assert not job.network.training
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "epoch 4" in printed.err
    assert "\r" not in printed.err  # no bar off a terminal


def test_the_seed_decides_the_model(out, unbroken):
    train(out)
    assert out.read_bytes() == unbroken
    train(out, run={"seed": 1})
    assert out.read_bytes() != unbroken


def test_the_best_epoch_is_kept():
    scores = [0.1, 0.9, 0.5, 0.4]
    job = train(on_evaluate=lambda epoch: {"fit": scores[epoch - 1]})
    assert len(job.history) == 4
    assert_same(job.network.state_dict(), job.evaluated[1])


def test_each_part_keeps_its_own_best_epoch():
    class TwoParts(ToyJob):
        def criteria(self):
            return {"early": self.network[0], "late": self.network[3]}

    job = train(job=TwoParts, on_evaluate=lambda epoch: {"early": -epoch, "late": epoch})
    assert torch.equal(job.network[0].weight, job.evaluated[0]["0.weight"])
    assert torch.equal(job.network[3].weight, job.evaluated[3]["3.weight"])


def test_a_long_average_is_the_mean_of_the_weights_after_each_update():
    class Recording(ToyJob):
        def loss(self, examples):
            biases.append(self.network[3].bias.detach().clone())
            return super().loss(examples)

    biases = []
    settings = replace(SETTINGS, epochs=2, average=2)
    job = train(settings=settings, job=Recording, on_evaluate=lambda epoch: {"fit": 0})
    torch.testing.assert_close(job.evaluated[0]["3.bias"], torch.stack(biases[1:6]).mean(0))


@pytest.mark.parametrize("stop", [1, 2, 4])
def test_resuming_gives_the_unbroken_runs_bytes(out, unbroken, stop):
    with pytest.raises(KeyboardInterrupt):
        train(out, on_evaluate=interrupt_at(stop))
    resumed = train(out, run={"resume": True})
    assert len(resumed.evaluated) == 5 - stop
    assert out.read_bytes() == unbroken
    assert list(out.parent.iterdir()) == [out]


def test_a_killed_run_leaves_its_best_epoch_and_resumes(out, unbroken):
    killed = subprocess.run([sys.executable, toy_job.__file__, out, "kill"], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert_same(ModelFile.read(out).tensors, train().evaluated[1])
    train(out, run={"resume": True})
    assert out.read_bytes() == unbroken


def test_an_earlier_model_stays_until_the_run_has_finished(out, unbroken, capsys):
    train(out, run={"seed": 1})
    earlier = out.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        train(out, on_evaluate=interrupt_at(3))
    assert out.read_bytes() == earlier
    assert f"{out}.unfinished" in capsys.readouterr().err
    assert_same(ModelFile.read(f"{out}.unfinished").tensors, train().evaluated[1])
    train(out, run={"resume": True})
    assert out.read_bytes() == unbroken
    assert list(out.parent.iterdir()) == [out]


def test_resuming_another_run_is_refused(out):
    with pytest.raises(KeyboardInterrupt):
        train(out, on_evaluate=interrupt_at(2))
    with pytest.raises(InputError, match="different epochs"):
        train(out, replace(SETTINGS, epochs=9), run={"resume": True})

    class Relabelled(ToyJob):
        def identity(self):
            return {"labels": (1, 0)}

    with pytest.raises(InputError, match="different labels"):
        train(out, job=Relabelled, run={"resume": True})


def test_a_full_disk_leaves_the_model_as_it_was(out, unbroken):
    out.write_bytes(unbroken)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot be written"):
            train(out, run={"quiet": True})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert out.read_bytes() == unbroken
    assert list(out.parent.iterdir()) == [out]


def test_what_cannot_work_fails_at_the_start(tmp_path):
    (tmp_path / "reviews.csv").write_text("text,label\n")
    for run, cause in [
        (Run(tmp_path / "absent" / "model"), "no such file"),
        (Run(tmp_path), "a folder"),
        (Run(tmp_path / "reviews.csv"), "not a model"),
        (Run(resume=True), "resume needs out"),
        (Run(seed=-1), "seed"),
        (Run(plot=tmp_path / "curves.doc"), ".png"),
        (Run(plot=tmp_path / "absent" / "curves.png"), "no such file"),
        (Run(device="abacus"), "abacus"),
        (Run(device="cuda:99"), "cuda:99"),
    ]:
        with pytest.raises(InputError, match=cause):
            run.start()


@pytest.mark.parametrize(("gpu", "expected"), [(True, "cuda"), (False, "cpu")])
def test_auto_picks_the_gpu_where_there_is_one(monkeypatch, gpu, expected):
    asked = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    monkeypatch.setattr(torch, "empty", lambda size, device: asked.append(device) or torch.zeros(0))
    pick_device()
    assert asked == [expected]


def test_divergence_is_reported():
    with pytest.raises(TrainingError, match=r"diverged in epoch 1.*1e\+30"):
        train(settings=replace(SETTINGS, method="sgd", rate=1e30, clip=None))


def test_curves_are_plotted(tmp_path):
    train(run={"plot": tmp_path / "curves.svg"})
    picture = (tmp_path / "curves.svg").read_text()
    assert "training loss" in picture
    assert "dev fit" in picture


def test_two_processes_train_the_model_that_one_does(out):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    done = subprocess.run(
        [*torchrun, *loopback, toy_job.__file__, out],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("epoch 1 ") == 1
    alone = dict(train(dropout=0).network.state_dict())
    torch.testing.assert_close(ModelFile.read(out).tensors, alone, rtol=1e-5, atol=1e-5)


def test_an_interrupted_run_is_not_overwritten(out, unbroken):
    with pytest.raises(KeyboardInterrupt):
        train(out, on_evaluate=interrupt_at(3))
    before = {path: path.read_bytes() for path in out.parent.iterdir()}
    with pytest.raises(InputError, match=r"add --resume .* or delete .*model\.resume"):
        train(out)
    assert {path: path.read_bytes() for path in out.parent.iterdir()} == before
    out.with_suffix(".resume").unlink()
    train(out)
    assert out.read_bytes() == unbroken


def test_a_second_run_is_refused_while_the_first_lives(out, unbroken):
    def second_run(epoch):
        with pytest.raises(InputError, match="another run is writing it"):
            train(out, run={"resume": True})

    train(out, on_evaluate=second_run)
    assert out.read_bytes() == unbroken
