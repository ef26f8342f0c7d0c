"""A run's loss and dev scores by epoch, and their picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from pyopinion.errors import FilePath, InputError
from pyopinion.io.atomic import check_writable, replacing


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    loss: float  # the mean over the epoch's batches
    scores: dict[str, float]  # on dev
    seconds: float  # of the updates alone

    def __str__(self) -> str:
        scores = "  ".join(f"{name} {value:.4f}" for name, value in self.scores.items())
        return f"epoch {self.number}  loss {self.loss:.4f}  dev {scores}  {self.seconds:.1f} s"


def check_plot(path: FilePath) -> None:
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError("a plot's name must end in .png, .svg or .pdf", path)
    if find_spec("matplotlib") is None:
        raise InputError("plotting needs matplotlib: pip install matplotlib")
    check_writable(path)


def plot(history: Sequence[Epoch], path: FilePath) -> None:
    """Draw one panel for the loss and one for each dev score."""
    from matplotlib.figure import Figure

    curves = {"training loss": [epoch.loss for epoch in history]}
    curves |= {
        f"dev {name}": [epoch.scores[name] for epoch in history] for name in history[0].scores
    }
    figure = Figure(figsize=(3.4 * len(curves), 3), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        axes.plot([epoch.number for epoch in history], values, marker=".")
        axes.set_title(title, parse_math=False)
        axes.set_xlabel("epoch")
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=150)
