"""Sentence encoders: from word vectors to one vector a sentence.

Each takes a table of `vectors` [words, size], `ids` [tokens] into it for sentences laid end to
end, and their `lengths` [sentences] on the host, none of them 0. A model whose weights no longer
change can pass `project(vectors)` in place of `vectors`, and skip the input products.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from pyopinion import nn
from pyopinion.nn.frozen import look_up
from pyopinion.nn.linear import linear
from pyopinion.text.ragged import cuts, edges
from pyopinion.training.devices import upload


def pool(rows: Tensor, lengths: Tensor, mode: str = "mean", ids: Tensor | None = None) -> Tensor:
    """Reduce each run of `rows[ids]` (default: of `rows`) to one row. Empty runs give zeros."""
    if ids is None:
        ids = torch.arange(len(rows), device=rows.device)
    starts = upload((lengths.cumsum(0) - lengths).to(ids.dtype), ids.device)
    return functional.embedding_bag(ids, rows, starts, mode=mode)


def _in_pieces(
    encode: Callable[[Tensor, Tensor], Tensor], ids: Tensor, lengths: Tensor, thread_tokens: int
) -> Tensor:
    """`encode(ids, lengths)`. CPU inference goes by pieces whose temporaries stay in cache."""
    size = thread_tokens * torch.get_num_threads()
    if torch.is_grad_enabled() or not ids.is_cpu or len(ids) < 2 * size:
        return encode(ids, lengths)
    starts = edges(lengths.numpy())
    return torch.cat(
        [encode(ids[starts[a] : starts[b]], lengths[a:b]) for a, b in cuts(starts, size)]
    )


class ConvEncoder(torch.nn.Module):
    """For widths 1, 2 and 3, tanh of the mean of a linear map over windows; then their mean.

    The mean commutes with the map, so a sentence's words are summed once and multiplied once.
    That sum shows every word to every place in the window, and six corrections take back what the
    first and last words cannot reach. A sentence shorter than a window is padded with zeros.
    """

    WIDTHS = (1, 2, 3)
    _PIECE_TOKENS = 16384
    # (width, distance from the sentence's end, whether that end is the last word)
    _EDGES = ((2, 0, False), (3, 0, False), (3, 1, False), (2, 0, True), (3, 0, True), (3, 1, True))

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.output_size = hidden_size
        self.projected_size = (len(self.WIDTHS) + len(self._EDGES)) * hidden_size
        self.filters = torch.nn.ModuleList(
            torch.nn.Linear(width * input_size, hidden_size) for width in self.WIDTHS
        )

    def _matrices(self) -> tuple[Tensor, Tensor]:
        """For a sentence's sum [size, 3 * hidden], and for its edge words [6, size, hidden]."""
        places = {
            width: window.get_parameter("weight").unflatten(1, (width, -1)).permute(1, 2, 0)
            for width, window in zip(self.WIDTHS, self.filters, strict=True)
        }
        unreached = [
            places[width][: width - 1 - distance] if last else places[width][distance + 1 :]
            for width, distance, last in self._EDGES
        ]
        whole = torch.cat([matrices.sum(0) for matrices in places.values()], 1)
        return whole, torch.stack([matrices.sum(0) for matrices in unreached])

    def project(self, vectors: Tensor) -> tuple[Tensor, ...]:
        whole, edge = self._matrices()
        return linear(vectors, whole.T), (vectors @ edge).flatten(0, 1)

    def forward(self, vectors: Tensor | tuple[Tensor, ...], ids: Tensor, lengths: Tensor) -> Tensor:
        return _in_pieces(partial(self._encode, vectors), ids, lengths, self._PIECE_TOKENS)

    def _encode(self, vectors: Tensor | tuple[Tensor, ...], ids: Tensor, lengths: Tensor) -> Tensor:
        lengths = upload(lengths, ids.device)
        width, distance, last = upload(torch.tensor(self._EDGES), ids.device).T[:, :, None]
        place = torch.where(
            last > 0, lengths.maximum(width) - 1 - distance, distance
        )  # [6, sentences]
        present = (place < lengths).unsqueeze(2)
        edge_ids = ids[lengths.cumsum(0) - lengths + place.minimum(lengths - 1)]
        if isinstance(vectors, Tensor):
            whole, edge = self._matrices()
            sums = linear(pool(vectors, lengths, "sum", ids), whole.T)
            extra = functional.embedding(edge_ids, vectors) @ edge
        else:
            whole, edge = vectors
            sums = pool(whole, lengths, "sum", ids)
            blocks = torch.arange(len(self._EDGES), device=ids.device)[:, None] * len(whole)
            extra = functional.embedding(edge_ids + blocks, edge)
        first2, first3, second3, last2, last3, before_last3 = extra * present
        sum1, sum2, sum3 = sums.chunk(3, 1)
        totals = sum1, sum2 - first2 - last2, sum3 - first3 - second3 - last3 - before_last3
        means = [
            total / (lengths - (width - 1)).clamp(min=1)[:, None] + window.get_parameter("bias")
            for width, window, total in zip(self.WIDTHS, self.filters, totals, strict=True)
        ]
        # tanh(x) = 2 sigmoid(2x) - 1, and torch's sigmoid is several times as fast on the CPU.
        one, two, three = (mean.mul_(2).sigmoid_() for mean in means)
        return (one + two).add_(three).mul_(2 / 3).sub_(1)


class LSTMEncoder(torch.nn.Module):
    """The last state of an LSTM over the words; or, if bidirectional, the mean of its states."""

    _PIECE_TOKENS = 2048

    def __init__(self, input_size: int, hidden_size: int, bidirectional: bool = False) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size, hidden_size, bidirectional=bidirectional)
        self.output_size = (1 + bidirectional) * hidden_size
        self.projected_size = 4 * self.output_size

    def project(self, vectors: Tensor) -> tuple[Tensor, ...]:
        return (self.lstm.project(vectors),)

    def forward(self, vectors: Tensor | tuple[Tensor, ...], ids: Tensor, lengths: Tensor) -> Tensor:
        (table,) = self.project(vectors) if isinstance(vectors, Tensor) else vectors
        return _in_pieces(partial(self._encode, table), ids, lengths, self._PIECE_TOKENS)

    def _encode(self, table: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        states, last = look_up([self.lstm], table, ids, lengths)
        return pool(states, lengths) if self.lstm.bidirectional else last[0]


ENCODERS: dict[str, Callable[[int, int], ConvEncoder | LSTMEncoder]] = {
    "conv": ConvEncoder,
    "lstm": LSTMEncoder,
    "bilstm": partial(LSTMEncoder, bidirectional=True),
}
