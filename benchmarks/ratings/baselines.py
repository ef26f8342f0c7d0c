"""The paper's baselines. Each chooses its settings by dev accuracy, and predicts the test split."""

from collections.abc import Callable
from functools import partial
from typing import Any

import fasttext
import numpy as np
import sentiment_vectors
import torch
from data import Data, Part
from gensim.models.doc2vec import Doc2Vec, TaggedDocument
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import LinearSVC

from pyopinion.text.vectors import read_vectors

Ratings = NDArray[np.float64]


def majority(data: Data) -> Ratings:
    values, counts = np.unique(data.train.ratings, return_counts=True)
    return np.full(len(data.test.texts), values[counts.argmax()])


def _svm(data: Data, features: Callable[[Part], Any], costs: tuple[float, ...]) -> Ratings:
    """`features` sees the training part first."""
    train, dev, test = map(features, (data.train, data.dev, data.test))
    labels = data.train.ratings.astype(str)
    models = [LinearSVC(C=cost, tol=1e-2, random_state=0).fit(train, labels) for cost in costs]
    best = max(models, key=lambda model: model.score(dev, data.dev.ratings.astype(str)))
    print(f"  C = {best.C}, dev accuracy {best.score(dev, data.dev.ratings.astype(str)):.3f}")
    return best.predict(test).astype(float)


def svm_on_ngrams(data: Data, words: int, characters: bool = False) -> Ratings:
    tfidf = partial(TfidfVectorizer, sublinear_tf=True, min_df=2, lowercase=False, dtype=np.float32)
    counters = [tfidf(ngram_range=(1, words), tokenizer=str.split, token_pattern=None)]
    if characters:
        counters.append(tfidf(ngram_range=(3, 4), analyzer="char_wb"))
    union = make_union(*counters)

    def features(part: Part) -> Any:
        transform = union.fit_transform if part is data.train else union.transform
        return normalize(transform([" ".join(tokens) for tokens in part.tokens]))

    return _svm(data, features, (0.1, 0.3, 1))


def _word_rows(data: Data) -> tuple[torch.Tensor, Callable[[Part], list[torch.Tensor]]]:
    """The skip-gram table, with a last row of zeros, and each document's rows in it."""
    vectors = read_vectors(data.vectors)
    rows = {word: row for row, word in enumerate(vectors.words)}
    table = torch.cat([torch.tensor(vectors.matrix), torch.zeros(1, vectors.matrix.shape[1])])
    return table, lambda part: [torch.tensor([rows.get(w, -1) for w in d]) for d in part.tokens]


def svm_on_mean_vectors(data: Data) -> Ratings:
    table, rows = _word_rows(data)
    return _svm(data, lambda part: np.stack([table[d].mean(0) for d in rows(part)]), (1, 10, 100))


def svm_on_sentiment_vectors(data: Data) -> Ratings:
    """Of the words that have skip-gram vectors: their maximum, minimum and mean."""
    known, rows = _word_rows(data)
    table = sentiment_vectors.learn(rows(data.train), data.train.ratings, len(known))
    scaler = StandardScaler()

    def features(part: Part) -> Any:
        documents = (table[document] for document in rows(part))
        pooled = np.stack([torch.cat([d.amax(0), d.amin(0), d.mean(0)]) for d in documents])
        return scaler.fit_transform(pooled) if part is data.train else scaler.transform(pooled)

    return _svm(data, features, (0.001, 0.01, 0.1))


def paragraph_vector(data: Data) -> Ratings:
    """Distributed bag of words, with vectors for dev and test inferred afterwards."""
    tagged = [TaggedDocument(tokens, [index]) for index, tokens in enumerate(data.train.tokens)]
    model = Doc2Vec(tagged, dm=0, vector_size=100, min_count=2, sample=1e-3, epochs=10, workers=1)

    def features(part: Part) -> Any:
        learned = part is data.train
        return normalize(
            model.dv.vectors if learned else [model.infer_vector(d) for d in part.tokens]
        )

    return _svm(data, features, (0.1, 1, 10))


def flat_cnn(data: Data, epochs: int = 4) -> Ratings:
    """Kim's network on fixed vectors: widths 3, 4 and 5, the maximum over the document, dropout."""
    torch.manual_seed(0)
    table, rows = _word_rows(data)
    values, targets = np.unique(data.train.ratings, return_inverse=True)
    filters = torch.nn.ModuleList(
        torch.nn.Conv1d(table.shape[1], 64, w, padding=w - 1) for w in (3, 4, 5)
    )
    head = torch.nn.Sequential(
        torch.nn.ReLU(), torch.nn.Dropout(0.3), torch.nn.Linear(192, len(values))
    )
    optimiser = torch.optim.Adam([*filters.parameters(), *head.parameters()], 0.002)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, epochs)

    def batches(documents: list[torch.Tensor]) -> list[NDArray[np.int64]]:
        return np.array_split(np.argsort([len(d) for d in documents]), len(documents) // 32 + 1)

    def logits(documents: list[torch.Tensor], batch: NDArray[np.int64]) -> torch.Tensor:
        ids = torch.nn.utils.rnn.pad_sequence([documents[i] for i in batch], True, -1)
        inputs = table[ids].transpose(1, 2).contiguous()
        return head(torch.cat([conv(inputs).max(2).values for conv in filters], 1))

    @torch.no_grad()
    def predict(documents: list[torch.Tensor]) -> Ratings:
        head.eval()
        predicted = np.zeros(len(documents))
        for batch in batches(documents):
            predicted[batch] = values[logits(documents, batch).argmax(1).numpy()]
        return predicted

    train, dev = rows(data.train), rows(data.dev)
    network, groups, kept = torch.nn.ModuleList([filters, head]), batches(train), []
    for _ in range(epochs):
        head.train()
        for index in torch.randperm(len(groups)):
            gold = torch.from_numpy(targets[groups[index]])
            torch.nn.functional.cross_entropy(logits(train, groups[index]), gold).backward()
            optimiser.step()
            optimiser.zero_grad()
        schedule.step()
        weights = {name: value.clone() for name, value in network.state_dict().items()}
        kept.append((np.mean(predict(dev) == data.dev.ratings), weights))
    network.load_state_dict(max(kept, key=lambda pair: pair[0])[1])
    return predict(rows(data.test))


def fasttext_bigrams(data: Data) -> Ratings:
    """Ten dimensions, as in the fastText paper's sentiment runs. The model is kept for timing."""
    lines = data.work / "fasttext.txt"
    labelled = zip(data.train.ratings, data.train.tokens, strict=True)
    rows = [f"__label__{rating} {' '.join(tokens)}\n" for rating, tokens in labelled]
    lines.write_text("".join(rows[i] for i in np.random.default_rng(0).permutation(len(rows))))

    def predict(model: Any, part: Part) -> Ratings:
        labels, _ = model.predict([" ".join(tokens) for tokens in part.tokens])
        return np.array([float(label.removeprefix("__label__")) for (label,) in labels])

    train = partial(
        fasttext.train_supervised, str(lines), dim=10, wordNgrams=2, thread=1, verbose=0
    )
    models = (train(lr=rate, epoch=epochs) for rate in (0.25, 0.5, 1.0) for epochs in (5, 10))
    best = max(models, key=lambda model: np.mean(predict(model, data.dev) == data.dev.ratings))
    print(f"  rate {best.lr}, {best.epoch} epochs")
    best.save_model(str(data.work / "fasttext.bin"))
    return predict(best, data.test)


BASELINES: dict[str, Callable[[Data], Ratings]] = {
    "majority": majority,
    "svm-unigrams": partial(svm_on_ngrams, words=1),
    "svm-bigrams": partial(svm_on_ngrams, words=2),
    "fasttext": fasttext_bigrams,
    "svm-mean-vector": svm_on_mean_vectors,
    "svm-sentiment-vectors": svm_on_sentiment_vectors,
    "svm-word-and-character-ngrams": partial(svm_on_ngrams, words=2, characters=True),
    "paragraph-vector": paragraph_vector,
    "flat-cnn": flat_cnn,
}
