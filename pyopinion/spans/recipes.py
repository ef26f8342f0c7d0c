"""The settings of training: the paper's, and the default ones, chosen on dev."""

from dataclasses import astuple, dataclass, replace
from typing import Any, TypedDict

from pyopinion import nn
from pyopinion.errors import InputError
from pyopinion.spans.network import Architecture, Dropout
from pyopinion.training.optimiser import GIVEN_LENGTH, Length, Optimisation


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    dropout: Dropout
    optimisation: Optimisation
    batch_size: int  # sentences
    outside_weight: float  # of the O tag in the loss; a CRF gets a margin to the same effect
    mean_loss: bool = True  # else summed over the batch
    always_spellings: bool = True  # else only where there are no word vectors
    tune_thresholds: bool = True  # else each token takes its best tag
    length: Length = GIVEN_LENGTH
    initial_range: float | None = None  # of uniform initial weights; None for torch's own
    head_rate: float = 1.0  # relative to the other layers'
    one_bias: bool = False  # torch's two biases would double the bias's SGD step
    activation_l2: float = 0.0


RECIPES = {
    "default": Recipe(
        Architecture(
            "lstm", 2, 100, True, spelling_width=64, network_per_label=False, crf=True, members=3
        ),
        Dropout(recurrent=0.1, output=0.25, input=0.3, spelling=0.4, word=0.08),
        Optimisation(epochs=8, rate=0.004, anneal=0.25, clip=1.0, average=2.0),
        batch_size=32,
        outside_weight=0.5,
        length=Length(fewest_updates=1500, most_epochs=60),
    ),
    "paper": Recipe(
        Architecture("relu", 3, 100, True, spelling_width=100, network_per_label=True, crf=False),
        Dropout(recurrent=0.1),
        # A usual gradient's norm is 400, so the clip acts only when a ReLU recurrence explodes.
        Optimisation(
            epochs=30,
            rate=0.001,
            method="sgd",
            momentum=0.7,
            l2=1e-4,
            rate_decay=0.999,
            clip=2000.0,
        ),
        batch_size=80,
        outside_weight=0.5,
        mean_loss=False,
        always_spellings=False,
        tune_thresholds=False,
        initial_range=0.01,
        head_rate=0.1,
        one_bias=True,
        activation_l2=1e-4,
    ),
}

_LIMITS = {"layers": 32, "hidden": 4096, "members": 32}


class Changes(TypedDict, total=False):
    """What a caller can change in a recipe. None keeps the recipe's value."""

    epochs: int | None
    cell: str | None
    layers: int | None
    hidden: int | None
    bidirectional: bool | None
    members: int | None
    dropout: float | None
    rate: float | None


def choose_recipe(name: str, changes: Changes) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"the recipe must be {' or '.join(RECIPES)}, not {name!r}")
    if unknown := changes.keys() - Changes.__annotations__.keys():
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
    recipe = RECIPES[name]
    given: dict[str, Any] = {key: value for key, value in changes.items() if value is not None}
    share = given.pop("dropout", None)
    optimisation = {key: given.pop(key) for key in ("epochs", "rate") if key in given}
    shape = replace(recipe.architecture, **given)
    if shape.cell not in nn.CELLS:
        raise InputError(f"the cell must be one of {', '.join(nn.CELLS)}, not {shape.cell!r}")
    for option, limit in _LIMITS.items():
        if not 1 <= getattr(shape, option) <= limit:
            raise InputError(f"{option} must be from 1 to {limit}, not {getattr(shape, option)}")
    if share is not None and not 0 <= share < 1:
        raise InputError(f"dropout must be at least 0 and below 1, not {share}")
    return replace(
        recipe,
        architecture=shape,
        dropout=recipe.dropout
        if share is None
        else Dropout(*(own and share for own in astuple(recipe.dropout))),
        optimisation=replace(recipe.optimisation, **optimisation),
        length=GIVEN_LENGTH if "epochs" in optimisation else recipe.length,
    )
