"""The classifier as a scikit-learn estimator. Only this module needs scikit-learn."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from pyopinion.errors import FilePath
from pyopinion.io.tables import cell_text
from pyopinion.model import each_text
from pyopinion.ratings.labels import Labels
from pyopinion.ratings.train import train


class RatingEstimator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The parameters are those of `train`. X is texts, or a data frame that has a text column.

    scikit-learn needs a label for every row, so a text without a known word gets the commonest.
    """

    def __init__(
        self,
        *,
        recipe: str = "default",
        encoder: str | None = None,
        composer: str | None = None,
        epochs: int | None = None,
        vectors: FilePath | None = None,
        text: str | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.recipe, self.encoder, self.composer, self.epochs = recipe, encoder, composer, epochs
        self.vectors, self.text, self.seed, self.device = vectors, text, seed, device

    def fit(self, X: Any, y: Any) -> Self:
        texts, labels = self._texts(X), column_or_1d(y, warn=True)
        check_consistent_length(texts, labels)
        if any(label is None or str(label) in ("nan", "<NA>") for label in labels.tolist()):
            raise ValueError("y has missing labels")
        self.classes_, targets = np.unique(labels, return_inverse=True)
        names = list(map(str, self.classes_.tolist()))
        scale = Labels.of(names)
        if scale.values is None or len(scale) < len(names):  # then no spelling may merge two
            names = [f"class {index}" for index in range(len(names))]
        options = {name: value for name, value in self.get_params().items() if name != "text"}
        pairs = zip(texts, map(names.__getitem__, targets), strict=True)
        self.model_ = train(pairs, quiet=True, **options)
        self._columns = self.model_.classes.indices(names)  # -1 where all its texts were blank
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """[texts, classes], in the order of `classes_`."""
        check_is_fitted(self)
        rows = [
            [*rating.probabilities.values(), 0] for rating in self.model_.stream(self._texts(X))
        ]
        table: NDArray[np.float64] = np.array(rows).reshape(-1, len(self.model_.labels) + 1)[
            :, self._columns
        ]
        table /= table.sum(1, keepdims=True)
        return table

    def predict(self, X: Any) -> Any:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _texts(self, X: Any) -> list[str]:
        names: Any = getattr(X, "column_names", getattr(X, "columns", ()))
        if len(names) == 1:
            X = X[names[0]]  # whatever its name, as from a ColumnTransformer
        if isinstance(X, list | tuple | np.ndarray):
            return list(map(cell_text, column_or_1d(np.array(X, dtype=object))))
        return list(each_text(X, self.text))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
