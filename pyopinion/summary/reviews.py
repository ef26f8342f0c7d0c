"""From a model and reviews to a summary."""

import os
import pickle
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

from pyopinion.errors import FilePath, InputError
from pyopinion.io.tables import is_frame, open_table
from pyopinion.model import Model, Texts, chunks, each_text
from pyopinion.ratings import RatingClassifier
from pyopinion.summary.aspects import AspectFinder
from pyopinion.summary.clauses import class_polarities, clause_mentions, stems_of
from pyopinion.summary.tally import Tally
from pyopinion.summary.targets import target_mentions
from pyopinion.summary.types import Mention, Summary
from pyopinion.training.progress import advance, progress_bar

Chunk = tuple[list[str], list[str]]  # texts, and the group of each


def summarize(
    model: Model[Any],
    reviews: FilePath | Texts,
    *,
    by: str | None = None,
    aspects: Sequence[str] | str | None = None,
    top: int = 20,
    text: str | None = None,
    encoding: str | None = None,
    quiet: bool = True,
) -> Summary:
    """Summarise a file, a data frame or strings with a ratings model or a linked tagger.

    `by` and `text` name columns. Without `aspects`, the `top` most mentioned ones are found.
    """
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}")
    named = {} if aspects is None else _by_key(aspects)
    chosen = list(named.values())
    tally = Tally(by)
    with ExitStack() as stack:
        source = _chunks(reviews, text, by, encoding, quiet)
        mentions: Callable[[list[str]], Iterable[Mention]]
        if isinstance(model, RatingClassifier):
            class_polarities(model)  # fails before the reading
            if not chosen:
                chosen, source = _found(
                    source, stack.enter_context(tempfile.TemporaryFile()), top, quiet
                )
            mentions = partial(clause_mentions, model, chosen)
        elif getattr(model, "linked", False):
            mentions = partial(target_mentions, model, chosen)
        else:
            cause = "this tagger does not link opinions to their targets"
            raise InputError(f"{cause}: train it on a corpus with links, or use a ratings model")
        for texts, groups in source:
            tally.add(texts, groups, mentions(texts))
    summary = tally.summary(len(named) or top, named)
    if summary.texts and not summary.aspects and isinstance(model, RatingClassifier):
        cause = (
            "no aspect was found. A ratings model finds them only in English, and in enough text"
        )
        warnings.warn(f"{cause}: name them with --aspects", stacklevel=2)
    return summary


def _by_key(aspects: Sequence[str] | str) -> dict[str, str]:
    names = aspects.split(",") if isinstance(aspects, str) else aspects
    named = {key: name.strip() for name in names if (key := " ".join(stems_of(name)))}
    if not named:
        raise InputError("no aspect is named: expected words such as fit,fabric,battery life")
    return named


def _chunks(
    reviews: Any, text: str | None, by: str | None, encoding: str | None, quiet: bool
) -> Iterator[Chunk]:
    if not (isinstance(reviews, str | os.PathLike) or is_frame(reviews)):
        if by is not None:
            raise TypeError(f"by={by!r} names a column, and these texts are not a data frame")
        yield from ((texts, [""] * len(texts)) for texts in chunks(each_text(reviews, text), len))
        return
    wanted = {"text": text} | ({} if by is None else {"by": by})
    with (
        open_table(reviews, wanted, or_lines=True, encoding=encoding) as table,
        progress_bar("reading", shown=not quiet and table.share_read is not None) as bar,
    ):
        for rows in chunks(map(table.chosen_cells, table.rows), lambda row: len(row[0])):
            yield [row[0] for row in rows], ["".join(row[1:]).strip() for row in rows]
            if table.share_read:
                advance(bar, table.share_read())


def _found(
    source: Iterable[Chunk], spool: IO[bytes], top: int, quiet: bool
) -> tuple[list[str], Iterator[Chunk]]:
    """The aspects, and the reviews once more. They wait on disk, since a pipe is read only once."""
    finder, count = AspectFinder(), 0
    for chunk in source:
        finder.observe(chunk[0])
        pickle.dump(chunk, spool)
        count += 1
    spool.seek(0)

    def again() -> Iterator[Chunk]:
        with progress_bar("rating", shown=not quiet) as bar:
            for index in range(count):
                yield pickle.load(spool)
                advance(bar, (index + 1) / count)

    return finder.best(2 * top), again()
