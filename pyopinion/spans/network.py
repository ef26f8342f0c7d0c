"""The deep bidirectional network, with an O, B, I head for each label."""

from dataclasses import dataclass

import torch

from pyopinion import nn
from pyopinion.nn.frozen import look_up
from pyopinion.nn.linear import linear
from pyopinion.spans.crf import Crf
from pyopinion.spans.decoding import TAGS
from pyopinion.spans.inputs import Batch, Sources
from pyopinion.spans.linker import Linker
from pyopinion.spans.links import Pairs
from pyopinion.spans.table import SpanTable

_CONTEXT_SCALE = 0.5  # brings standardised encoder features near the word vectors' size
_STANDARD_SPREAD = 1.0
_LEAST_SPREAD = 0.01  # so that a constant dimension's noise stays small


@dataclass(frozen=True)
class Architecture:
    cell: str
    layers: int
    hidden: int  # units in each direction
    bidirectional: bool
    spelling_width: int  # of the learned vector that a word's spelling features add up to
    network_per_label: bool
    crf: bool
    members: int = 1  # networks that learn side by side, and predict by their mean logits


@dataclass(frozen=True)
class Dropout:
    recurrent: float = 0.0  # on the state, one mask a sentence
    output: float = 0.0  # on each layer's output, one mask a token
    input: float = 0.0  # on word vectors (one mask a distinct word) and encoder features
    spelling: float = 0.0  # on whole spelling features
    word: float = 0.0  # on all that a token's own word tells


class Network(torch.nn.Module):
    def __init__(
        self, shape: Architecture, sources: Sources, labels: int, dropout: Dropout, linked: bool
    ) -> None:
        super().__init__()
        self.dropout = dropout
        width = sources.vectors.width if sources.vectors else 0
        self.spellings = self.context = None
        if sources.spellings:
            self.spellings = torch.nn.EmbeddingBag(
                len(sources.spellings.names) + 1,
                shape.spelling_width,
                mode="sum",
                sparse=True,
                _weight=torch.zeros(len(sources.spellings.names) + 1, shape.spelling_width),
            )
            width += shape.spelling_width
        directions = 1 + shape.bidirectional
        # A module a layer, since the paper's recipe penalises every layer's output.
        self.stack = [
            nn.CELLS[shape.cell](
                directions * shape.hidden if index else width,
                shape.hidden,
                bidirectional=shape.bidirectional,
                recurrent_dropout=dropout.recurrent,
            )
            for index in range(shape.layers)
        ]
        self.layers = torch.nn.ModuleList(self.stack)
        if sources.encoder:
            projected = directions * len(self.stack[0].get_parameter("weight_ih_l0"))
            self.context = torch.nn.Linear(sources.encoder.width, projected, bias=False)
        self.head = torch.nn.Linear(directions * shape.hidden, labels * TAGS)
        self.linker = Linker(directions * shape.hidden) if linked else None

    def forward(self, batch: Batch) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Logits, [labels, tags, tokens], and the layers' outputs: outside training, maybe
        only the top one."""
        table, index = self._projected(batch)
        if self.context is None and not self.training:
            rows = look_up(self.stack, table, index, batch.lengths)[0]
            outputs = [rows]
        else:
            rows, outputs = self._with_context(table.index_select(0, index), batch), []
            for layer in self.stack:
                outputs.append(layer.concatenated(rows, batch.lengths, projected=not outputs)[0])
                rows = self.dropped(outputs[-1], self.dropout.output)
        logits = linear(self.head.weight, rows) + self.head.bias[:, None]
        return logits.unflatten(0, (-1, TAGS)), outputs

    def _projected(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The first layer's input product for each distinct word, and each token's row of it."""
        parts = [] if batch.vectors is None else [batch.vectors]
        if self.spellings is not None and batch.spellings is not None:
            features = batch.spellings
            if self.training:
                features = features * (torch.rand_like(features.float()) >= self.dropout.spelling)
            parts.append(self.spellings(features))
        words = self.dropped(
            torch.cat(parts, 1) if len(parts) > 1 else parts[0], self.dropout.input
        )
        index = batch.words
        if self.training and self.dropout.word:
            index = index.masked_fill(
                torch.rand_like(index.float()) < self.dropout.word, len(words)
            )
            words = torch.nn.functional.pad(words, (0, 0, 0, 1))
        return self.stack[0].project(words), index

    def _with_context(self, rows: torch.Tensor, batch: Batch) -> torch.Tensor:
        if self.context is not None and batch.context is not None:
            context = self.dropped(batch.context, self.dropout.input)
            rows = rows.add(linear(context, self.context.weight), alpha=_CONTEXT_SCALE)
        return rows

    def dropped(self, rows: torch.Tensor, share: float) -> torch.Tensor:
        """Dropout from one random byte a value: several times as fast as torch's on the CPU."""
        if not (self.training and share):
            return rows
        cut = min(round(share * 256), 255)
        bits = rows.new_empty(-(-rows.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        mask = bits.view(torch.uint8)[: rows.numel()].view_as(rows).to(rows.dtype)
        return rows * mask.ge_(cut).mul_(256 / (256 - cut))


class Networks(torch.nn.Module):
    """For each member of the ensemble, one network for all labels or one for each."""

    standard: torch.Tensor | None

    def __init__(
        self,
        shape: Architecture,
        sources: Sources,
        labels: int,
        overlapping: bool,
        dropout: Dropout,
        linked: bool = False,
    ) -> None:
        super().__init__()
        self.members = shape.members
        self.crf = Crf(labels, overlapping) if shape.crf else None
        shares = [1] * labels if shape.network_per_label else [labels]
        self.parts = [
            Network(shape, sources, share, dropout, linked) for share in shares * shape.members
        ]
        self.networks = torch.nn.ModuleList(self.parts)
        # A few of an encoder's dimensions dwarf the others. This evens them out: a shift, a scale.
        standard = None
        if linked and sources.encoder:
            standard = torch.tensor([[0.0], [1.0]]).repeat(1, sources.encoder.width)
        self.register_buffer("standard", standard)

    def standardise(self, context: torch.Tensor) -> None:
        """Take each dimension's mean and spread from the encoder's features of some tokens."""
        if self.standard is not None:
            spread, mean = torch.std_mean(context, dim=0, correction=0)
            self.standard.copy_(torch.stack([mean, _STANDARD_SPREAD / (spread + _LEAST_SPREAD)]))

    def forward(self, batch: Batch) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Logits, [members, labels, tags, tokens], and every layer's output."""
        if self.standard is not None and batch.context is not None:
            batch = batch._replace(context=(batch.context - self.standard[0]) * self.standard[1])
        logits, outputs = zip(*(network(batch) for network in self.parts), strict=True)
        by_member = torch.cat(logits).unflatten(0, (self.members, -1))
        return by_member, [output for own in outputs for output in own]

    def probabilities(self, batch: Batch) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """[labels, tags, tokens], and every layer's output."""
        by_member, outputs = self(batch)
        logits = by_member.mean(0)
        found = self.crf.probabilities(logits, batch.lengths) if self.crf else logits.softmax(dim=1)
        return found, outputs

    def link_logits(
        self, outputs: list[torch.Tensor], spans: SpanTable, pairs: Pairs
    ) -> torch.Tensor:
        """[networks, pairs], from each network's top layer."""
        layers = len(outputs) // len(self.parts)
        return torch.stack(
            [
                part.linker(part.dropped(states, part.dropout.output), spans, pairs)
                for part, states in zip(self.parts, outputs[layers - 1 :: layers], strict=True)
                if part.linker
            ]
        )
