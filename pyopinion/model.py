"""What a task's trained model provides, so that loading and the commands serve both tasks."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, ClassVar, Self

import torch

from pyopinion.errors import FilePath, InputError
from pyopinion.io.model_file import ModelFile
from pyopinion.io.tables import Frame, is_frame, open_table
from pyopinion.nn.frozen import PRECISIONS, Precision, freeze_in_place
from pyopinion.output.renderer import Record, Renderer, Result
from pyopinion.text.encoder import Encoder
from pyopinion.training.devices import pick_device

# Each task is the package of that name, and this is its Model. They are imported on first use.
TASKS = {"spans": "SpanTagger", "ratings": "RatingClassifier"}

CHUNK_TEXTS = 4096
CHUNK_CHARACTERS = 500_000


# A forked child lacks its parent's OpenMP threads, and would wait for them for ever.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))

Texts = Iterable[str] | Frame


class Model[Prediction: Result](ABC):
    """A trained model of either task."""

    task: ClassVar[str]
    labels: Sequence[str]
    network: torch.nn.Module
    encoder: Encoder | None  # the pretrained one that the model reads through, if any
    precision: Precision = "float32"

    def predict(
        self, texts: Texts, *, explain: bool = False, text: str | None = None
    ) -> list[Prediction]:
        """One prediction for each text, in order.

        `explain` adds a rating's sentence effects, and `text` names a data frame's column.
        """
        return list(self.stream(texts, explain=explain, text=text))

    def stream(
        self, texts: Texts, *, explain: bool = False, text: str | None = None
    ) -> Iterator[Prediction]:
        """As `predict`, but lazily and in constant memory."""
        for chunk in chunks(each_text(texts, text), len):
            with torch.inference_mode():
                predictions = self.predict_chunk(chunk, explain)
            yield from predictions

    def save(self, path: FilePath) -> None:
        """Write the model as one file, atomically."""
        self.to_file().write(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened, (self.to_file(), str(self.device), self.precision)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @abstractmethod
    def predict_chunk(self, texts: list[str], explain: bool) -> list[Prediction]:
        """Predict a bounded number of texts, empty ones included."""

    @abstractmethod
    def evaluate(self, data: Any, /) -> Result:
        """Score the model on a labelled corpus. Each task adds its own keywords."""

    @abstractmethod
    def mistakes(self, data: Any, /, **options: Any) -> list[Record]:
        """Where the prediction is not the gold one, worst first. The options are `evaluate`'s."""

    @abstractmethod
    def renderer(self, explain: bool) -> Renderer[Prediction]: ...

    @abstractmethod
    def to_file(self) -> ModelFile: ...

    @classmethod
    @abstractmethod
    def from_file(cls, saved: ModelFile, device: torch.device) -> Self: ...


def load(
    path: FilePath, device: str | torch.device = "auto", *, precision: Precision = "float32"
) -> Model[Any]:
    """Open a model file, with its recurrent layers and any pretrained encoder in `precision`.

    "auto" is the GPU where there is one, but the CPU for int8, which runs only there.
    """
    check_precision(precision)
    if precision == "int8":
        if device != "auto" and str(device).partition(":")[0] != "cpu":
            raise InputError(f"int8 runs only on the CPU: on {device}, use bfloat16")
        device = "cpu"
    saved = ModelFile.read(path)
    if saved.task not in TASKS:
        raise InputError(f"the file holds {saved.task!r}, not a {' or '.join(TASKS)} model", path)
    return _opened(saved, device, precision)


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"the precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")


def _opened(saved: ModelFile, device: str | torch.device, precision: Precision) -> Model[Any]:
    kind: type[Model[Any]] = getattr(import_module(f"pyopinion.{saved.task}"), TASKS[saved.task])
    with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
        model = kind.from_file(saved, pick_device(device))
    freeze_in_place(model.network, precision)
    if model.encoder:
        model.encoder.lower(precision)
    model.precision = precision
    return model


def chunks[Item](
    items: Iterable[Item], characters: Callable[[Item], int], waiting: Callable[[], bool] = bool
) -> Iterator[list[Item]]:
    """Group consecutive items into lists that are worth a call and small in memory.

    A list also ends when `waiting` says that the next item has not arrived yet.
    """
    chunk: list[Item] = []
    size = 0
    for item in items:
        chunk.append(item)
        size += characters(item)
        if size >= CHUNK_CHARACTERS or len(chunk) == CHUNK_TEXTS or waiting():
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def each_text(texts: Any, column: str | None = None) -> Iterator[str]:
    """The strings of an iterable, or a data frame's text column with "" for a missing value."""
    if is_frame(texts):
        with open_table(texts, {"text": column}) as table:
            yield from (table.chosen_cells(row)[0] for row in table.rows)
        return
    if isinstance(texts, str):
        raise TypeError("texts must be a list of strings, not one string: pass [text]")
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise TypeError("texts must be a list of strings, not a table like this: pass its column")
    if column is not None:
        raise TypeError(f"text={column!r} names a column, and these texts are not a data frame")
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"texts[{index}] must be a string, not {text!r:.40}")
        yield text
