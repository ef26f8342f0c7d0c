"""Fused recurrent layers that stand in for torch.nn's."""

from pyopinion.nn.modules import CELLS, GRU, LSTM, RNN, GatedRNN, Recurrent
from pyopinion.nn.steps import GatedCell, GRUCell, LSTMCell, RNNCell

__all__ = [
    "CELLS",
    "GRU",
    "LSTM",
    "RNN",
    "GRUCell",
    "GatedCell",
    "GatedRNN",
    "LSTMCell",
    "RNNCell",
    "Recurrent",
]
