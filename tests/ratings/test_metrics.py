import numpy as np
import pytest

from pyopinion.ratings import RatingScores
from pyopinion.ratings.labels import Labels


def test_errors_use_the_ratings_own_values():
    probabilities = np.array([[1, 0], [0.25, 0.75], [0, 1], [1, 0]])
    gold = Labels(("1", "4", "10"))  # the model has never seen a 4
    scores = RatingScores.of(probabilities, Labels(("1", "10")), np.array([0, 0, 2, 1]), gold)
    assert (scores.accuracy, scores.documents) == (0.5, 4)
    assert scores.mse == (81 + 9) / 4
    assert scores.expected_mse == pytest.approx((6.75**2 + 9) / 4)
    assert scores.confusion == [[1, 0, 1], [1, 0, 0], [0, 0, 1]]
    assert scores.recall == {"1": 0.5, "4": 0, "10": 1}
    assert str(scores).splitlines()[-3].split() == ["1", "1", "0", "1", "0.500"]


def test_names_have_no_mse():
    scores = RatingScores.of(
        np.eye(2), Labels(("bad", "good")), np.array([0, 0]), Labels(("Good",))
    )
    assert (scores.accuracy, scores.to_json()["mse"], scores.recall) == (0.5, None, {"good": 0.5})
    assert "MSE" not in str(scores)
