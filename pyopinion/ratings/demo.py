"""The demo's sample: 150 invented reviews, model-written and model-labelled."""

from dataclasses import replace
from pathlib import Path

from pyopinion.ratings.model import RatingClassifier
from pyopinion.ratings.recipes import RECIPES
from pyopinion.ratings.train import train
from pyopinion.training.run import Run

SAMPLE = Path(__file__).with_name("sample.csv")
EXAMPLES = [
    "The room was beautiful and the staff were wonderful. We loved it.",
    "Good sound and a nice design. The battery is a little weak.",
    "The soup was okay. The rest was nothing special.",
    "It looked beautiful in the shop. It broke in a day, and they refused a refund.",
]


def train_demo(run: Run) -> RatingClassifier:
    recipe = replace(RECIPES["default"], folds_below=0)  # one network, not six: a demo is quick
    return train(SAMPLE, recipe=recipe, **vars(run))
