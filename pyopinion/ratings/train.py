"""From labelled reviews to a trained classifier."""

from dataclasses import replace

import numpy as np
import torch

from pyopinion.errors import FilePath, InputError
from pyopinion.ratings import words
from pyopinion.ratings.composers import COMPOSERS
from pyopinion.ratings.corpus import Corpus, Reviews
from pyopinion.ratings.encoders import ENCODERS
from pyopinion.ratings.job import NetworkJob, Split
from pyopinion.ratings.model import RatingClassifier
from pyopinion.ratings.network import RatingNetwork
from pyopinion.ratings.ngrams import NgramModel, bits_for
from pyopinion.ratings.recipes import RECIPES, Recipe
from pyopinion.ratings.scorer import Scorer
from pyopinion.text.vocabulary import Vocabulary
from pyopinion.training.loop import fit
from pyopinion.training.optimiser import GIVEN_LENGTH
from pyopinion.training.run import Run


def train(
    data: Reviews,
    dev: Reviews | None = None,
    *,
    vectors: FilePath | None = None,
    recipe: str | Recipe = "default",
    encoder: str | None = None,
    composer: str | None = None,
    epochs: int | None = None,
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
    """Train on a file, a folder, a data frame or (text, label) pairs."""
    settings = _settings(recipe, encoder, composer, epochs)
    run = Run(out, seed, device, resume, plot, quiet)
    with run.started() as place:
        seen = Vocabulary()
        corpora = [
            Corpus.read(source, seen, grow=True, text=text, label=label, encoding=encoding)
            for source in ([data] if dev is None else [data, dev])
        ]
        job = _job(corpora, seen, vectors, settings, run)
        del seen
        job.scorer.to(place)
        batches = -(-len(job.training.chosen) // settings.batch_size)
        fit(job, settings.length.fitted(settings.optimisation, batches), run)
    return job.model


def _job(
    corpora: list[Corpus], seen: Vocabulary, vectors: FilePath | None, recipe: Recipe, run: Run
) -> NetworkJob:
    """Renumbers the corpora's words, from `seen` to the model's vocabulary."""
    training, dev = _splits(corpora, run)
    vocabulary = words.frequent_words(
        seen, words.count_words(training.documents, training.chosen, len(seen))
    )
    matrix = None if vectors is None else words.file_vectors(vectors, vocabulary, seen)
    new_ids = vocabulary.lookup(seen.words())
    for corpus in corpora:
        words.renumber(corpus.documents, new_ids)
    counts = words.count_words(training.documents, training.chosen, len(vocabulary))

    def skip_gram() -> torch.Tensor:
        run.say(f"learning skip-gram vectors for {len(vocabulary) - 1:,} words")
        learned = words.skip_gram_vectors(
            training.documents, training.chosen, counts, recipe.vector_size, run.seed
        )
        return words.standardised(learned, counts)

    if matrix is None:
        table = torch.zeros(len(vocabulary), recipe.vector_size)
    elif (share := counts[matrix.any(axis=1)].sum() / counts.sum()) > 0:
        run.say(f"the vectors cover {share:.1%} of the training tokens")
        table = words.standardised(matrix, counts)
    else:
        raise InputError("none of the training words has a vector here", vectors)

    model = _untrained(table, vocabulary, training, recipe)
    return NetworkJob(model, recipe, training, dev, run, None if vectors else skip_gram)


def _settings(
    recipe: str | Recipe, encoder: str | None, composer: str | None, epochs: int | None
) -> Recipe:
    for what, name, options in (
        ("recipe", recipe, RECIPES),
        ("encoder", encoder, ENCODERS),
        ("composer", composer, COMPOSERS),
    ):
        if isinstance(name, str) and name not in options:
            raise InputError(f"the {what} must be one of {', '.join(options)}, not {name!r}")
    settings = RECIPES[recipe] if isinstance(recipe, str) else recipe
    settings = replace(
        settings, encoder=encoder or settings.encoder, composer=composer or settings.composer
    )
    if epochs is None:
        return settings
    return replace(
        settings, optimisation=replace(settings.optimisation, epochs=epochs), length=GIVEN_LENGTH
    )


def _splits(corpora: list[Corpus], run: Run) -> tuple[Split, Split]:
    """Training and dev, from a corpus for each or from one for both."""
    corpus, dev = corpora[0], corpora[-1]
    run.say(f"read {corpus.summary()}")
    if len(corpus.labels) < 2:
        cause = f"every review has the label {corpus.labels.names[0]!r}: training needs two or more"
        raise InputError(cause, corpus.path)
    if dev is corpus:
        chosen, held_out = corpus.hold_out(run.seed)
        run.say_held_out(len(held_out), len(corpus.usable))
    else:
        dev.check_overlap(corpus.labels)
        run.say(f"dev: {dev.summary()}")
        chosen, held_out = corpus.usable, dev.usable
    training = Split(corpus.documents, chosen, corpus.targets, corpus.labels)
    return (
        training,
        Split(dev.documents, held_out, dev.targets, dev.labels) if len(held_out) else training,
    )


def _untrained(
    vectors: torch.Tensor, vocabulary: Vocabulary, training: Split, recipe: Recipe
) -> RatingClassifier:
    labels = training.labels
    network = RatingNetwork(
        vectors,
        len(labels),
        recipe.encoder,
        recipe.composer,
        recipe.hidden_size,
        dropout=recipe.dropout,
        word_dropout=recipe.word_dropout,
    )
    if recipe.initial_range is not None:
        for parameter in network.parameters():
            if parameter is not network.vectors:
                torch.nn.init.uniform_(parameter, -recipe.initial_range, recipe.initial_range)
    ngrams = None
    if recipe.ngrams:
        bits = bits_for(len(training.documents.ids), len(labels))
        ngrams = NgramModel(bits, len(labels), labels.values is not None)
    scorer = Scorer(network, ngrams)
    shares = np.bincount(training.targets[training.chosen]) / len(training.chosen)
    scorer.log_prior.copy_(torch.from_numpy(np.log(shares)))
    return RatingClassifier(scorer, vocabulary, labels)
