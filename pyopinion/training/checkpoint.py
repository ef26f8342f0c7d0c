"""The files of a run in progress: the best model so far, and the state to resume from."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from pyopinion.errors import FilePath, InputError
from pyopinion.io.atomic import has_content
from pyopinion.io.model_file import ModelFile
from pyopinion.training.curves import Epoch


def state_path(out: FilePath) -> Path:
    return Path(f"{Path(out)}.resume")


class Checkpoint:
    """`state` is the run's live tensors; `identity` is what a resumed run must have in common."""

    def __init__(
        self, out: FilePath, state: Sequence[torch.Tensor], identity: dict[str, Any]
    ) -> None:
        self._state = {str(index): tensor for index, tensor in enumerate(state)}
        self._identity = json.loads(json.dumps(identity))  # as it will read back
        self._out = Path(out)
        self._beside = Path(f"{self._out}.unfinished")
        self.path = state_path(out)
        # A model from an earlier run stays until this run has finished.
        self.best_path = self._beside if has_content(out) else self._out

    def write(self, history: Sequence[Epoch]) -> None:
        settings = {
            "identity": self._identity,
            "beside": self.best_path == self._beside,
            "history": [asdict(epoch) for epoch in history],
        }
        ModelFile("training state", settings, self._state).write(self.path)

    def restore(self) -> list[Epoch]:
        saved = ModelFile.read(self.path)
        before = saved.settings.get("identity", {})
        if changed := [name for name, value in self._identity.items() if before.get(name) != value]:
            cause = f"the interrupted run had different {' and '.join(changed)}"
            raise InputError(f"{cause}: repeat its command, or delete this file", self.path)
        for name, tensor in self._state.items():
            tensor.detach().copy_(saved.tensors[name])
        self.best_path = self._beside if saved.settings["beside"] else self._out
        return [Epoch(**epoch) for epoch in saved.settings["history"]]

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        if self.best_path == self._beside:
            self._beside.unlink(missing_ok=True)
