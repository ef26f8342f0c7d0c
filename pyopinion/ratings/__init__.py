"""Review ratings: Tang, Qin and Liu's document models, and a stronger default built on them."""

from pyopinion.ratings.composers import Composer
from pyopinion.ratings.documents import Documents
from pyopinion.ratings.encoders import ConvEncoder, LSTMEncoder
from pyopinion.ratings.metrics import RatingScores
from pyopinion.ratings.model import RatingClassifier
from pyopinion.ratings.network import RatingNetwork
from pyopinion.ratings.train import train
from pyopinion.ratings.types import Rating, SentenceEffect

__all__ = [
    "Composer",
    "ConvEncoder",
    "Documents",
    "LSTMEncoder",
    "Rating",
    "RatingClassifier",
    "RatingNetwork",
    "RatingScores",
    "SentenceEffect",
    "train",
]
