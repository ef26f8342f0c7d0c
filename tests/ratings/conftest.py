import pytest

from pyopinion.ratings import train
from pyopinion.ratings.demo import SAMPLE, train_demo
from pyopinion.ratings.formats import read_rows
from pyopinion.training.run import Run


@pytest.fixture(scope="session")
def reviews():
    return [(row.text, row.label) for row in read_rows(SAMPLE)]


@pytest.fixture(scope="session")
def model():
    return train_demo(Run(device="cpu", quiet=True))


@pytest.fixture(scope="session")
def quick():
    def train_quickly(*data, **options):
        return train(*data, **{"epochs": 2, "device": "cpu", "quiet": True} | options)

    return train_quickly
