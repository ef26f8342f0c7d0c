"""Where and how a training run happens, whatever the task and recipe."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from pyopinion.errors import FilePath, InputError
from pyopinion.io.atomic import check_writable, has_content
from pyopinion.io.model_file import is_model_file
from pyopinion.training import processes
from pyopinion.training.checkpoint import state_path
from pyopinion.training.curves import check_plot
from pyopinion.training.devices import pick_device


@dataclass(frozen=True)
class Run:
    """The options that both tasks' training shares."""

    out: FilePath | None = None  # the model file; None keeps the model in memory only
    seed: int = 0
    device: str = "auto"
    resume: bool = False
    plot: FilePath | None = None  # a picture of the curves: .png, .svg or .pdf
    quiet: bool = False

    def start(self) -> torch.device:
        """Fail early on what cannot work, then seed torch. Call it before reading any data."""
        if not 0 <= self.seed < 2**32:
            raise InputError(f"the seed must be from 0 to {2**32 - 1}, not {self.seed}")
        if self.out is not None:
            check_writable(self.out)
            if has_content(self.out) and not is_model_file(self.out):
                raise InputError("exists and is not a model, so it is not overwritten", self.out)
        elif self.resume:
            raise InputError("resume needs out, the model file of the interrupted run")
        if self.plot is not None:
            check_plot(self.plot)
        device = pick_device(self.device)
        processes.join(device)
        torch.manual_seed(self.seed)
        return device

    @contextmanager
    def started(self) -> Iterator[torch.device]:
        """As `start`, and keep `out` and an interrupted run's state safe from other runs."""
        device = self.start()
        with processes.owning(self.out):
            if self.out and not self.resume and (state := state_path(self.out)).exists():
                cure = f"add --resume to continue it, or delete {state} to start again"
                raise InputError(f"a run was interrupted here: {cure}", self.out)
            yield device

    @property
    def speaks(self) -> bool:
        """Whether this process reports to stderr."""
        return not self.quiet and processes.rank() == 0

    def say_held_out(self, held: int, total: int) -> None:
        if held:
            self.say(f"holding out {held:,} of the {total:,} examples as dev")
        else:
            self.say(
                "too few distinct examples to hold any out: dev scores are of the training ones"
            )

    def say(self, message: str) -> None:
        if self.speaks:
            print(message, file=sys.stderr, flush=True)
