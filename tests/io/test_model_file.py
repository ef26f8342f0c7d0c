import json
import pickle
import stat
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from pyopinion.errors import InputError
from pyopinion.io import model_file
from pyopinion.io.model_file import ModelFile
from pyopinion.model import load

SAVED = ModelFile(
    "toy",
    {"labels": ["é", "\ud800"], "width": 3},
    {"a": torch.arange(6.0).view(2, 3).T, "b": torch.ones(()).half(), "c": torch.zeros(0, 2)},
    {"words": ["new\nline", ""]},
)


@pytest.fixture
def path(tmp_path):
    SAVED.write(tmp_path / "model")
    return tmp_path / "model"


def assert_is_saved(read):
    assert (read.task, read.settings, read.strings) == (SAVED.task, SAVED.settings, SAVED.strings)
    torch.testing.assert_close(read.tensors, SAVED.tensors, rtol=0, atol=0)


def test_a_model_is_plain_safetensors_and_reads_back(path):
    assert_is_saved(ModelFile.read(path))
    with safe_open(path, "np") as file:
        assert json.loads(file.metadata()["pyopinion"])["format_version"] == 1


def test_every_truncation_and_every_changed_byte_is_noticed(path):
    whole = path.read_bytes()
    for index in range(len(whole)):
        path.write_bytes(whole[:index])
        with pytest.raises(InputError):
            ModelFile.read(path)
        for bits in (0x01, 0x0F, 0x80):
            path.write_bytes(whole[:index] + bytes([whole[index] ^ bits]) + whole[index + 1 :])
            with pytest.raises(InputError):
                ModelFile.read(path)


def test_a_newer_version_is_refused(path, monkeypatch):
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 1)
    replace(SAVED, version=2).write(path)
    with pytest.raises(InputError, match=r"version 2.*upgrade"):
        load(path)


def test_other_files_are_refused(path):
    with pytest.raises(InputError, match="holds 'toy'"):
        load(path)
    save_file({"a": torch.ones(1)}, path)
    with pytest.raises(InputError, match="not a pyopinion model"):
        load(path)
    path.write_bytes(pickle.dumps(SAVED))
    with pytest.raises(InputError, match="not a pyopinion model"):
        load(path)
    with pytest.raises(InputError, match="absent: no such file"):
        load(path.with_name("absent"))


def test_saving_keeps_links_permissions_and_open_models(path):
    plain = path.with_name("plain")
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path)
    mapped = ModelFile.read(link)
    ModelFile("other", {}, {"a": torch.zeros(99)}).write(link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert ModelFile.read(path).task == "other"
    assert_is_saved(mapped)
