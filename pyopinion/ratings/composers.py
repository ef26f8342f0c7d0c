"""Document composers: from sentence vectors to one vector a document."""

import torch
from torch import Tensor

from pyopinion import nn
from pyopinion.ratings.encoders import pool

COMPOSERS = (
    "average",
    "recurrent",
    "recurrent-mean",
    "bi-recurrent-mean",
    "gated",
    "gated-mean",
    "bi-gated-mean",
)


class Composer(torch.nn.Module):
    """One of `COMPOSERS`: the sentences' average, or a recurrent layer's last or mean state."""

    def __init__(self, name: str, input_size: int, hidden_size: int) -> None:
        super().__init__()
        if name not in COMPOSERS:
            raise ValueError(f"the composer must be one of {', '.join(COMPOSERS)}, not {name!r}")
        self.mean = name.endswith("-mean")
        self.layer = None
        self.output_size = input_size
        if name != "average":
            bidirectional = name.startswith("bi-")
            cell = nn.GatedRNN if "gated" in name else nn.RNN
            self.layer = cell(input_size, hidden_size, bidirectional=bidirectional)
            self.output_size = (1 + bidirectional) * hidden_size

    def forward(self, sentences: Tensor, counts: Tensor) -> Tensor:
        """`sentences` [sentences, size] lie end to end; `counts` [documents] is on the host."""
        if self.layer is None:
            return pool(sentences, counts)
        states, last = self.layer.concatenated(sentences, counts)
        return pool(states, counts) if self.mean else last[0]
