"""The forward-backward algorithm of a linear chain, on sentences laid end to end.

Tag 0 precedes each sentence. `lengths` is on the host.
"""

import torch
from torch import Tensor

from pyopinion._spans import forward_backward
from pyopinion.training.devices import upload

_LEAST_SCORE = -200.0  # below a token's best, so that no product of potentials underflows
_MOST_SCANNED_TAGS = 33  # the scan holds a matrix for each token


@torch.no_grad()
def expectations(emissions: Tensor, transitions: Tensor, lengths: Tensor) -> list[Tensor]:
    """The summed log partition function, and its gradients: the marginals and the counts of pairs.

    `emissions` is [..., chains, tokens, tags], and `transitions` is [chains, from, to].
    """
    scores = emissions.double()
    best = scores.amax(-1, keepdim=True)
    potentials = (scores - best).clamp_(min=_LEAST_SCORE).exp_().flatten(0, -3)
    weights = transitions.double().exp().repeat(len(potentials) // len(transitions), 1, 1)
    on_host = emissions.is_cpu or emissions.shape[-1] > _MOST_SCANNED_TAGS
    log_sum, marginals, pairs = (by_steps if on_host else by_scan)(potentials, weights, lengths)
    results = (
        best.sum() + log_sum,
        marginals.view_as(scores),
        pairs.view(-1, *transitions.shape).sum(0),
    )
    return [result.to(emissions.dtype) for result in results]


def by_steps(potentials: Tensor, weights: Tensor, lengths: Tensor) -> list[Tensor]:
    """A token at a time, on the CPU."""
    on_host = torch.cat([weights, potentials], 1).cpu().numpy()  # one wait for a GPU
    tags = weights.shape[1]
    chains = [forward_backward(own[tags:], own[:tags], lengths.numpy()) for own in on_host]
    log_sums, *gradients = zip(*chains, strict=True)
    stacked = [torch.stack(list(map(torch.from_numpy, parts))) for parts in gradients]
    log_sum = torch.tensor(sum(log_sums), dtype=torch.float64)
    return [upload(result, potentials.device) for result in (log_sum, *stacked)]


def by_scan(potentials: Tensor, weights: Tensor, lengths: Tensor) -> list[Tensor]:
    """In log2(longest sentence) batched products, since a GPU pays for each launch.

    A token is the matrix `weights * potentials`. At a sentence's first token all its rows are
    equal, so a product forgets whatever came before. The backward pass is the same on the
    reversed text.
    """
    opens = torch.zeros(potentials.shape[1], 1, dtype=torch.bool)
    opens[lengths.cumsum(0) - lengths] = True
    opens = upload(opens, potentials.device)
    onward = torch.where(opens[:, None], weights[:, None, :1], weights[:, None])
    backward = torch.where(opens.roll(-1, 0).flip(0)[:, None], 1.0, weights.mT[:, None])
    products = torch.cat(
        [onward * potentials[:, :, None], backward * potentials.flip(1)[:, :, None]]
    )
    for doubling in range((int(lengths.max()) - 1).bit_length()):
        products /= products.amax((2, 3), keepdim=True)
        reach = 1 << doubling
        products[:, reach:] = products[:, :-reach] @ products[:, reach:]
    rows = products.sum(2)
    so_far, from_here = (rows / rows.sum(2, keepdim=True)).chunk(2)
    start = torch.eye(1, weights.shape[1], dtype=weights.dtype, device=weights.device)
    before, from_here = torch.where(opens, start, so_far.roll(1, 1)), from_here.flip(1)
    expected = before @ weights
    from_here = from_here / (expected * from_here).sum(2, keepdim=True)
    log_sum = (expected * potentials).sum(2).log().sum()
    return [log_sum, expected * from_here, weights * (before.mT @ from_here)]
