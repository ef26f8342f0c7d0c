"""Training a tagger, from files or from lists."""

import warnings
from collections.abc import Sequence
from typing import Unpack

import torch

from pyopinion.errors import FilePath, InputError
from pyopinion.spans.corpus import Data, hold_out, is_folder, read_corpus
from pyopinion.spans.formats.mpqa import Mpqa
from pyopinion.spans.job import TaggerJob
from pyopinion.spans.model import SpanTagger
from pyopinion.spans.recipes import Changes, Recipe, choose_recipe
from pyopinion.spans.tokenized import Style, flatten
from pyopinion.spans.types import Example
from pyopinion.spans.words import MAX_VECTORS, WordVectors
from pyopinion.text.encoder import Encoder
from pyopinion.training.loop import fit
from pyopinion.training.run import Run


def train(
    data: Data,
    dev: Data | None = None,
    *,
    fold: int | None = None,
    vectors: FilePath | None = None,
    max_vectors: int = MAX_VECTORS,
    encoder: str | None = None,
    recipe: str = "default",
    encoding: str | None = None,
    out: FilePath | None = None,
    seed: int = 0,
    device: str = "auto",
    resume: bool = False,
    plot: FilePath | None = None,
    quiet: bool = False,
    **changes: Unpack[Changes],
) -> SpanTagger:
    """Train on a corpus file, an MPQA folder or a list of examples, as `pyopinion train spans`."""
    settings = choose_recipe(recipe, changes)
    run = Run(out, seed, device, resume, plot, quiet)
    with run.started() as place:
        held: Sequence[Example] | None = (
            None if dev is None else read_corpus(dev, encoding=encoding)
        )
        if is_folder(data):
            examples, own_dev, _ = Mpqa(data, encoding).fold(fold)
            held = held or own_dev
        else:
            examples = read_corpus(data, fold, encoding=encoding)
        if held is None:
            examples, held = hold_out(examples, seed)
            run.say_held_out(len(held), len(examples) + len(held))
        trainer = Trainer([*examples, *held], vectors, max_vectors, encoder, run, place)
        return trainer.train(examples, held or examples, settings)


class Trainer:
    """Reads the vectors and the encoder once, for any number of models."""

    def __init__(
        self,
        examples: Sequence[Example],
        vectors: FilePath | None,
        max_vectors: int,
        encoder: str | None,
        run: Run,
        device: torch.device,
    ) -> None:
        if max_vectors < 0:
            raise InputError(f"max_vectors must be 0 or more, not {max_vectors}")
        self.run, self.device = run, device
        self.encoder = None if encoder is None else Encoder(encoder, device)
        self.vectors = None
        if vectors is not None:
            forms = flatten(examples, [], Style.of(examples))[0].forms
            wanted = {*forms, *map(str.lower, forms), *map(str.capitalize, forms)}
            self.vectors = WordVectors.read(vectors, wanted, max_vectors)

    def train(self, train: Sequence[Example], dev: Sequence[Example], recipe: Recipe) -> SpanTagger:
        job = TaggerJob(train, dev, self.vectors, self.encoder, recipe, self.run, self.device)
        fit(job, job.optimisation, self.run)
        job.network.requires_grad_(False)
        if complaint := job.complaint():
            warnings.warn(complaint, stacklevel=3)
        return job.tagger
