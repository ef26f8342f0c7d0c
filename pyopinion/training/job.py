"""What a task gives the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch

from pyopinion.io.model_file import ModelFile
from pyopinion.text.ragged import Integers
from pyopinion.training.optimiser import Group


class Objective(ABC):
    """A network with its training data. All that training changes is in its parameters."""

    network: torch.nn.Module  # already on its device

    @abstractmethod
    def batches(self, random: np.random.Generator) -> Sequence[Integers]:
        """One epoch: the indices of each batch's examples, shuffled with `random` alone."""

    @abstractmethod
    def loss(self, examples: Integers) -> torch.Tensor:
        """The loss summed over these examples: a batch, or a part of it."""

    def parts(self, examples: Integers) -> Sequence[Integers]:
        """The examples in groups whose backward pass fits in memory."""
        return [examples]

    def divisor(self, batch: Integers) -> float:
        """What a whole batch's summed loss is divided by."""
        return len(batch)

    def groups(self) -> list[Group]:
        """Every trainable parameter, once."""
        tables = (torch.nn.Embedding, torch.nn.EmbeddingBag)
        sparse = {m.weight for m in self.network.modules() if isinstance(m, tables) and m.sparse}
        trainable = [p for p in self.network.parameters() if p.requires_grad]
        return [
            Group([p for p in trainable if p not in sparse]),
            Group([p for p in trainable if p in sparse], sparse=True),
        ]


class Job(Objective):
    """An objective with dev data and a model file."""

    def prepare(self) -> None:
        """Slow work before the first epoch, which fills in fixed parts of the network.

        A resumed run skips it, and restores them.
        """

    @abstractmethod
    def evaluate(self) -> dict[str, float]:
        """Named dev scores. Called in eval mode, without gradients."""

    @abstractmethod
    def criteria(self) -> dict[str, torch.nn.Module]:
        """Each score to maximise, with the part of the network that keeps its best epoch by it."""

    @abstractmethod
    def to_file(self) -> ModelFile:
        """The whole model, with the network's present weights."""

    def identity(self) -> dict[str, object]:
        """Named JSON values that a resumed run must share: the recipe, a hash of the data.

        The loop compares the seed, its own settings, the initial weights and the batches anyway.
        """
        return {}

    def finish(self) -> None:
        """Last changes, such as calibration, with the best weights in place and before saving."""
