"""The head that judges pairs of spans, from the states that the tags are read from."""

import torch

from pyopinion.nn.linear import linear
from pyopinion.spans.links import FEATURES, Pairs
from pyopinion.spans.table import SpanTable
from pyopinion.training.devices import upload

_WIDTH = 64


class Linker(torch.nn.Module):
    def __init__(self, states: int) -> None:
        super().__init__()
        self.sides = torch.nn.Linear(2 * states, 2 * _WIDTH)
        self.features = torch.nn.Parameter(torch.zeros(FEATURES, _WIDTH))
        self.hidden = torch.nn.Linear(2 * _WIDTH, _WIDTH)
        self.head = torch.nn.Linear(_WIDTH, 1)

    def forward(self, states: torch.Tensor, spans: SpanTable, pairs: Pairs) -> torch.Tensor:
        """A logit for each pair. A span is its first and its last token's state."""
        start, end, first, second, features = (
            upload(rows, states.device) for rows in (spans.start, spans.end, *pairs)
        )
        ends = states.index_select(0, torch.stack([start, end - 1], 1).flatten())
        sides = linear(ends.view(len(start), -1), self.sides.weight) + self.sides.bias
        left = sides[:, :_WIDTH].index_select(0, first)
        right = sides[:, _WIDTH:].index_select(0, second)
        placed = torch.nn.functional.embedding_bag(features, self.features, mode="sum")
        joint = torch.cat([(left + right + placed).relu(), left * right], 1)
        logits: torch.Tensor = self.head(self.hidden(joint).relu())
        return logits[:, 0]
