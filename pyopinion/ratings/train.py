"""From labelled reviews to a trained classifier."""

import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pyopinion.errors import FilePath, InputError
from pyopinion.model import check_precision
from pyopinion.nn.frozen import Precision
from pyopinion.ratings import embedding, words
from pyopinion.ratings.composers import COMPOSERS
from pyopinion.ratings.corpus import Corpus, Reviews
from pyopinion.ratings.encoders import ENCODERS
from pyopinion.ratings.features import stored
from pyopinion.ratings.job import NetworkJob, Split
from pyopinion.ratings.model import RatingClassifier
from pyopinion.ratings.network import RatingNetwork
from pyopinion.ratings.ngrams import NgramModel, bits_for
from pyopinion.ratings.pretrained import PretrainedNetwork
from pyopinion.ratings.recipes import PRETRAINED_RECIPES, RECIPES, Recipe
from pyopinion.ratings.scopes import Scopes, is_english
from pyopinion.ratings.scorer import Network, Scorer
from pyopinion.ratings.verdict import verdict
from pyopinion.text.encoder import Encoder
from pyopinion.text.ragged import Integers
from pyopinion.text.vocabulary import Vocabulary
from pyopinion.training.loop import fit
from pyopinion.training.optimiser import GIVEN_LENGTH
from pyopinion.training.run import Run

_FEWEST_FOLDED = 10  # reviews


def train(
    data: Reviews,
    dev: Reviews | None = None,
    *,
    vectors: FilePath | None = None,
    recipe: str | Recipe = "default",
    encoder: str | None = None,
    composer: str | None = None,
    epochs: int | None = None,
    precision: Precision = "float32",
    text: str | None = None,
    label: str | None = None,
    encoding: str | None = None,
    out: FilePath | None = None,
    seed: int = 0,
    device: str = "auto",
    resume: bool = False,
    plot: FilePath | None = None,
    quiet: bool = False,
) -> RatingClassifier:
    """Train on a file, a folder, a data frame or (text, label) pairs.

    `precision` is that of a pretrained `encoder`.
    """
    settings = _settings(recipe, encoder, composer, epochs)
    check_precision(precision)
    if settings.encoder in ENCODERS and precision != "float32":
        raise InputError(f"only a pretrained encoder trains in {precision}, and none was given")
    if settings.encoder not in ENCODERS and vectors is not None:
        raise InputError("a pretrained encoder reads no word vectors: give one or the other")
    run = Run(out, seed, device, resume, plot, quiet)
    with run.started() as place, ExitStack() as files:
        pretrained = None if settings.encoder in ENCODERS else Encoder(settings.encoder, place)
        seen = Vocabulary()
        columns = {"text": text, "label": label, "encoding": encoding}
        corpora = [
            Corpus.read(source, seen, grow=True, quote=bool(pretrained), **columns)
            for source in ([data] if dev is None else [data, dev])
        ]
        _check(corpora, run)
        if pretrained:
            pretrained.lower(precision)
            if not pretrained.mask:
                settings = replace(settings, cloze=())
            corpora = [
                files.enter_context(stored(pretrained, settings.cloze, corpus, run))
                for corpus in corpora
            ]
        job = _job(corpora, seen, vectors, pretrained, settings, run, place)
        del seen
        batches = -(-len(job.training.chosen) // settings.batch_size)
        optimisation = settings.length.fitted(settings.optimisation, batches)
        fit(job, optimisation, run, settings.patience_for(batches))
    run.say(verdict(job))
    return job.model


def _job(
    corpora: list[Corpus],
    seen: Vocabulary,
    vectors: FilePath | None,
    encoder: Encoder | None,
    recipe: Recipe,
    run: Run,
    device: torch.device,
) -> NetworkJob:
    """Renumbers the corpora's words, from `seen` to the model's vocabulary."""
    training, dev, folds = _splits(corpora, recipe, run)
    vocabulary = words.frequent_words(
        seen, words.count_words(training.documents, training.chosen, len(seen))
    )
    matrix = None if vectors is None else words.file_vectors(vectors, vocabulary, seen)
    new_ids = vocabulary.lookup(seen.words())
    for corpus in corpora:
        words.renumber(corpus.documents, new_ids)
    counts = words.count_words(training.documents, training.chosen, len(vocabulary))
    marks = counts.sum() < recipe.scopes_below and is_english(vocabulary, counts)
    scopes = Scopes(vocabulary) if marks else None

    def extended(table: torch.Tensor) -> torch.Tensor:
        return scopes.extended(table) if scopes else table

    def learn_vectors() -> torch.Tensor:
        name, learn = "co-occurrence", embedding.cooccurrence_vectors
        if embedding.has_skip_gram():
            name, learn = "skip-gram", embedding.skip_gram_vectors
        run.say(f"learning {name} vectors for {len(vocabulary) - 1:,} words")
        learned = learn(training.documents, training.chosen, counts, recipe.vector_size, run.seed)
        return extended(words.standardised(learned, counts))

    source: torch.Tensor | Encoder
    if encoder:
        source = encoder
    elif matrix is None:
        source = extended(torch.zeros(len(vocabulary), recipe.vector_size))
    elif (share := counts[matrix.any(axis=1)].sum() / counts.sum()) > 0:
        run.say(f"the vectors cover {share:.1%} of the training tokens")
        source = extended(words.standardised(matrix, counts))
    else:
        raise InputError("none of the training words has a vector here", vectors)

    model = _untrained(source, vocabulary, scopes, training, recipe)
    model.scorer.to(device)
    return NetworkJob(
        model, recipe, training, dev, folds, run, None if vectors or encoder else learn_vectors
    )


def _settings(
    recipe: str | Recipe, encoder: str | None, composer: str | None, epochs: int | None
) -> Recipe:
    for what, name, options in (
        ("recipe", recipe, RECIPES),
        ("composer", composer, COMPOSERS),
    ):
        if isinstance(name, str) and name not in options:
            raise InputError(f"the {what} must be one of {', '.join(options)}, not {name!r}")
    pretrained = encoder is not None and encoder not in ENCODERS
    # A model's name on the Hub has more than letters.
    if encoder and pretrained and encoder.isalpha() and not Path(encoder).is_dir():
        choices = f"{', '.join(ENCODERS)}, or a Hugging Face model or folder"
        raise InputError(f"the encoder must be one of {choices}, not {encoder!r}")
    recipes = PRETRAINED_RECIPES if pretrained else RECIPES
    settings = recipes[recipe] if isinstance(recipe, str) else recipe
    settings = replace(
        settings, encoder=encoder or settings.encoder, composer=composer or settings.composer
    )
    if epochs is None:
        return settings
    optimisation = replace(settings.optimisation, epochs=epochs)
    return replace(settings, optimisation=optimisation, length=GIVEN_LENGTH, patience=math.inf)


def _check(corpora: list[Corpus], run: Run) -> None:
    corpus, dev = corpora[0], corpora[-1]
    run.say(f"read {corpus.summary()}")
    if len(corpus.labels) < 2:
        cause = f"every review has the label {corpus.labels.names[0]!r}: training needs two or more"
        raise InputError(cause, corpus.path)
    if dev is not corpus:
        dev.check_overlap(corpus.labels)
        run.say(f"dev: {dev.summary()}")


def _splits(
    corpora: list[Corpus], recipe: Recipe, run: Run
) -> tuple[Split, Split, Integers | None]:
    """Training, dev and any folds, from a corpus for each or from one for both."""
    corpus, dev, folds = corpora[0], corpora[-1], None
    few = _FEWEST_FOLDED <= len(corpus.usable) < recipe.folds_below
    if dev is not corpus:
        chosen, held_out = corpus.usable, dev.usable
    elif few and (numbers := corpus.folds(run.seed)).max() >= 0:
        chosen, held_out, folds = corpus.usable, np.flatnonzero(numbers >= 0), numbers
        run.say("training on all of them: dev scores are by cross-validation")
    else:
        chosen, held_out = corpus.hold_out(run.seed)
        run.say_held_out(len(held_out), len(corpus.usable))
    training = Split(corpus.documents, chosen, corpus.targets, corpus.labels)
    return (
        training,
        Split(dev.documents, held_out, dev.targets, dev.labels) if len(held_out) else training,
        folds,
    )


def _untrained(
    source: torch.Tensor | Encoder,
    vocabulary: Vocabulary,
    scopes: Scopes | None,
    training: Split,
    recipe: Recipe,
) -> RatingClassifier:
    labels = training.labels
    network: Network
    if isinstance(source, Encoder):
        network = PretrainedNetwork(
            source.width,
            labels,
            recipe.composer,
            recipe.hidden_size,
            recipe.projection_size,
            recipe.cloze,
            recipe.dropout,
        )
        network.standardise(training.documents)
    else:
        network = RatingNetwork(
            source,
            len(labels),
            recipe.encoder,
            recipe.composer,
            recipe.hidden_size,
            dropout=recipe.dropout,
            word_dropout=recipe.word_dropout,
        )
    if recipe.initial_range is not None:
        for parameter in network.parameters():
            if parameter.requires_grad:
                torch.nn.init.uniform_(parameter, -recipe.initial_range, recipe.initial_range)
    ngrams = None
    if recipe.ngrams:
        bits = bits_for(len(training.documents.ids), len(labels))
        ngrams = NgramModel(bits, len(labels), labels.values is not None, scopes)
    scorer = Scorer(network, ngrams, scopes)
    shares = np.bincount(training.targets[training.chosen]) / len(training.chosen)
    scorer.log_prior.copy_(torch.from_numpy(np.log(shares)))
    return RatingClassifier(
        scorer, vocabulary, labels, source if isinstance(source, Encoder) else None
    )
