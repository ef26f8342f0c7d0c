"""A linear-chain CRF over the network's logits, [labels, tags, tokens].

Labels that can overlap get a chain each. Otherwise one chain holds them all, and they compete.
A chain's tags are O, then B and I of each of its labels.
"""

import torch
from torch import Tensor
from torch.nn import functional

from pyopinion.spans.chain import expectations
from pyopinion.spans.decoding import BEGIN, INSIDE, OUTSIDE
from pyopinion.training.devices import upload

_PACE = 3.0  # transitions must grow larger than other weights, in as many updates
_FORBIDDEN = -30.0


class Crf(torch.nn.Module):
    forbidden: Tensor

    def __init__(self, labels: int, overlapping: bool) -> None:
        super().__init__()
        self.chains, self.members = (labels, 1) if overlapping else (1, labels)
        tags = torch.arange(1 + 2 * self.members)
        label = (tags + 1) // 2
        strays = (tags > 0) & (tags % 2 == 0) & (label[:, None] != label)  # an I that opens a span
        self.register_buffer("forbidden", _FORBIDDEN * strays, persistent=False)
        self.transitions = torch.nn.Parameter(torch.zeros(self.chains, *strays.shape))

    def probabilities(self, logits: Tensor, lengths: Tensor) -> Tensor:
        """Each label's marginals of O, B and I, shaped as the logits."""
        marginals = expectations(*self._scores(logits), lengths)[1]
        within = marginals[..., 1:].mT.reshape(len(logits), 2, -1)
        return torch.cat([1 - within.sum(1, keepdim=True), within], 1)

    def loss(self, logits: Tensor, tags: Tensor, lengths: Tensor, miss_cost: float) -> Tensor:
        """The summed negative log-likelihood of `tags`, [labels, tokens].

        The logits may be those of several networks, [networks, labels, tags, tokens].
        Inside a span, the gold tagging must beat O by `miss_cost`, which favours recall.
        """
        emissions, transitions = self._scores(logits)
        firsts = upload(lengths.cumsum(0) - lengths, tags.device)
        tags = tags.clone()
        tags[:, firsts] = tags[:, firsts].clamp(max=BEGIN)  # a span may cross a sentence's end
        tags = tags.unflatten(0, (self.chains, self.members))
        offsets = 2 * torch.arange(self.members, device=tags.device)[:, None]
        gold = ((tags + offsets) * (tags != OUTSIDE)).sum(1)
        size = emissions.shape[-1]
        seen = functional.one_hot(gold, size).to(emissions.dtype)
        before = functional.one_hot(gold.roll(1, 1).index_fill(1, firsts, OUTSIDE), size)
        seen_pairs = before.mT.to(seen.dtype) @ seen

        raised = emissions.detach().clone()
        raised[..., OUTSIDE] += miss_cost * (gold != OUTSIDE)
        log_sum, marginals, pairs = expectations(raised, transitions, lengths)
        seen_pairs = seen_pairs * emissions.shape[:-3].numel()
        value = log_sum - (emissions * seen).sum() - (transitions * seen_pairs).sum()
        slope = (emissions * (marginals - seen)).sum() + (transitions * (pairs - seen_pairs)).sum()
        return value.detach() + (slope - slope.detach())

    def _scores(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """[..., chains, tokens, tags] and [chains, from, to]."""
        within = logits[..., BEGIN : INSIDE + 1, :] - logits[..., OUTSIDE, None, :]
        by_chain = within.reshape(*logits.shape[:-3], self.chains, 2 * self.members, -1)
        emissions = functional.pad(by_chain.mT, (1, 0))
        return emissions, _PACE * self.transitions + self.forbidden
