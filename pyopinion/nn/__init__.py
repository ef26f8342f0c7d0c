"""Fused recurrent layers that stand in for torch.nn's."""

from pyopinion.nn.modules import CELLS, GRU, LSTM, RNN, GatedRNN, Recurrent

__all__ = ["CELLS", "GRU", "LSTM", "RNN", "GatedRNN", "Recurrent"]
