import pickle

import numpy as np
import pandas
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline

from pyopinion.ratings.estimator import RatingEstimator

TEXTS = [f"{word} number {k}" for k in range(12) for word in ("awful", "lovely")]


@pytest.mark.parametrize(
    "pair", [(2, 10), (1.0, 4.5), (False, True), ("Neg", "neg"), ("10", "9"), ("NA", "1")]
)
def test_labels_keep_their_type(pair):
    labels = np.array(pair * 12)
    fitted = RatingEstimator(epochs=3).fit(TEXTS, labels)
    found = pickle.loads(pickle.dumps(fitted)).predict(["Awful!", "Lovely!", None])
    assert (found.dtype, found[:2].tolist()) == (labels.dtype, list(pair))
    assert found[2] in pair
    np.testing.assert_allclose(fitted.predict_proba(TEXTS).sum(1), 1)


def test_it_works_in_pipelines_and_searches():
    table = pandas.DataFrame({"Said": TEXTS, "Age": 30, "Stars": [1, 5] * 12})
    pipeline = make_pipeline(
        ColumnTransformer([("text", "passthrough", ["Said"])]), RatingEstimator(epochs=3)
    )
    assert cross_val_predict(pipeline, table, table["Stars"], cv=2).tolist() == [1, 5] * 12
    search = GridSearchCV(
        RatingEstimator(epochs=3, text="Said"), {"encoder": ["conv", "lstm"]}, cv=2
    )
    assert search.fit(table, table["Stars"]).best_score_ == 1
    assert search.predict(table[["Said"]]).tolist() == [1, 5] * 12


def test_misuse_is_refused():
    with pytest.raises(NotFittedError):
        RatingEstimator().predict(TEXTS)
    with pytest.raises(ValueError, match="missing labels"):
        RatingEstimator().fit(["a", "b"], [1, np.nan])
    with pytest.raises(ValueError, match="inconsistent"):
        RatingEstimator().fit(TEXTS, [1, 2])
