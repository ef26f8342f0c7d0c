"""Word vectors learned from a corpus: a row for each id in `counts`."""

from collections.abc import Iterator
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from pyopinion.ratings.documents import Documents
from pyopinion.ratings.words import SMALL_CORPUS
from pyopinion.text.ragged import Integers

_SKIP_GRAM_TOKENS = 30_000_000  # over all passes
_MAX_SKIP_GRAM_PASSES = 10
_COUNTED_TOKENS = 10_000_000
_CONTEXTS = 5000  # the commonest words, whose ids come first
_WINDOW = 5  # tokens each way, as in skip-gram
_OWN_SHARE = 0.3  # of a vector is random, which tells apart words that keep the same company


def has_skip_gram() -> bool:
    try:
        import_module("gensim.models")
    except ImportError:
        return False
    return True


def skip_gram_vectors(
    documents: Documents, chosen: Integers, counts: Integers, size: int, seed: int
) -> NDArray[np.float32]:
    from gensim.models import Word2Vec

    tokens = int(counts.sum())
    sample = chosen[:: 1 + tokens // _SKIP_GRAM_TOKENS]
    passes = min(max(_SKIP_GRAM_TOKENS // tokens, 1), _MAX_SKIP_GRAM_PASSES)
    names = np.arange(len(counts)).astype(str).astype(object)

    class Sentences:
        def __iter__(self) -> Iterator[list[str]]:
            for _, part in documents.parts(sample):
                words = names[part.ids].tolist()
                yield from map(
                    words.__getitem__, map(slice, part.sentence_edges, part.sentence_edges[1:])
                )

    # With more workers the result would depend on their timing.
    model = Word2Vec(
        vector_size=size,
        sg=1,
        min_count=0,
        sample=1e-4 if tokens > SMALL_CORPUS else 1e-3,
        workers=1,
        seed=seed,
    )
    model.build_vocab_from_freq(dict(zip(names, np.maximum(counts, 1).tolist(), strict=True)))
    sentences = int(documents.sentence_counts[sample].sum())
    model.train(Sentences(), total_examples=sentences, epochs=passes)
    matrix: NDArray[np.float32] = model.wv[names.tolist()]
    return matrix


def cooccurrence_vectors(
    documents: Documents, chosen: Integers, counts: Integers, size: int, seed: int
) -> NDArray[np.float32]:
    """The main components of words' positive mutual information with their neighbours."""
    from scipy.sparse import csr_array

    random = np.random.default_rng(seed)
    pairs = csr_array((len(counts), min(len(counts), _CONTEXTS)), dtype=np.float32)
    for _, part in documents.parts(chosen[:: 1 + counts.sum() // _COUNTED_TOKENS]):
        sentences = np.repeat(np.arange(len(part.sentence_lengths)), part.sentence_lengths)
        near = []
        for distance in range(1, _WINDOW + 1):
            first = np.flatnonzero(sentences[:-distance] == sentences[distance:])
            both = part.ids[first], part.ids[first + distance]
            weights = np.full(len(first), 1 / distance, np.float32)
            near += [(*both, weights), (*both[::-1], weights)]
        words, contexts, weights = map(np.concatenate, zip(*near, strict=True))
        kept = contexts < _CONTEXTS
        pairs += csr_array((weights[kept], (words[kept], contexts[kept])), pairs.shape)

    # The power keeps rare contexts from seeming informative.
    of_words, of_contexts, found = pairs.sum(1), pairs.sum(0) ** 0.75, pairs.tocoo()
    by_chance = of_words[found.row] * of_contexts[found.col] / of_contexts.sum()
    found.data = np.log(found.data / by_chance).clip(0)
    information = found.tocsr()
    information.eliminate_zeros()
    basis = random.standard_normal((pairs.shape[1], min(size, pairs.shape[1])), np.float32)
    for _ in range(3):  # subspace iteration
        basis = np.linalg.qr(information.T @ (information @ basis)).Q
    left, singular, _ = np.linalg.svd(information @ basis, full_matrices=False)
    main = np.pad(left * np.sqrt(singular), [(0, 0), (0, size - len(singular))])
    main /= np.linalg.norm(main, axis=1, keepdims=True).clip(1e-3)
    own = random.standard_normal(main.shape, np.float32) * np.float32(_OWN_SHARE / size**0.5)
    vectors: NDArray[np.float32] = main + own
    return vectors
