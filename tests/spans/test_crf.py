"""The CRF against a sum over every tagging, in float64."""

from itertools import pairwise, product

import numpy as np
import pytest
import torch

from pyopinion._spans import forward_backward
from pyopinion.spans.chain import by_scan, by_steps
from pyopinion.spans.crf import Crf

LENGTHS = torch.tensor([3, 1, 2])
TAGS = torch.tensor([[1, 2, 0, 1, 0, 0], [0, 0, 1, 0, 1, 2]])  # no token has both labels


def enumerated(crf, logits, tags, miss_cost):
    """The loss, and each label's marginals of B and I."""
    emissions, transitions = crf._scores(logits)
    loss, marginals = 0, torch.zeros_like(emissions)
    for chain, tokens in product(range(crf.chains), torch.arange(6).split(LENGTHS.tolist())):
        own = tags.view(crf.chains, crf.members, -1)[chain][:, tokens].T.tolist()
        gold = tuple(sum(2 * k + tag for k, tag in enumerate(token) if tag) for token in own)
        scores = {
            path: emissions[chain, tokens, list(path)].sum()
            + sum(transitions[chain, a, b] for a, b in pairwise((0, *path)))
            + miss_cost * sum(g > 0 and p == 0 for g, p in zip(gold, path, strict=True))
            for path in product(range(emissions.shape[2]), repeat=len(tokens))
        }
        log_sum = torch.stack(list(scores.values())).logsumexp(0)
        loss = loss + log_sum - scores[gold]
        for path, score in scores.items():
            marginals[chain, tokens, list(path)] += (score - log_sum).exp().detach()
    return loss, marginals[..., 1:].mT.reshape(2, 2, -1)


@pytest.fixture(params=[False, True], ids=["one chain", "a chain a label"])
def crf(request):
    crf = Crf(2, request.param).double()
    torch.nn.init.normal_(crf.transitions, std=0.3)
    return crf


@pytest.mark.parametrize("miss_cost", [0.0, 0.7])
def test_loss_and_gradients(crf, miss_cost):
    logits = torch.randn(2, 3, 6, dtype=torch.float64, requires_grad=True)
    losses = crf.loss(logits, TAGS, LENGTHS, miss_cost), enumerated(crf, logits, TAGS, miss_cost)[0]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(x, [logits, crf.transitions]) for x in losses))


def test_marginals_and_no_span_opens_with_i(crf):
    logits = torch.randn(2, 3, 6, dtype=torch.float64)
    found = crf.probabilities(logits, LENGTHS)
    torch.testing.assert_close(found[:, 1:], enumerated(crf, logits, TAGS, 0)[1])
    assert found[:, 2, [0, 3, 4]].max() < 1e-9


def test_a_span_that_crosses_a_sentence_end_starts_again(crf):
    logits, crossing = torch.randn(2, 3, 6, dtype=torch.float64), TAGS.clone()
    crossing[1, 4] = 2
    assert crf.loss(logits, crossing, LENGTHS, 0) == crf.loss(logits, TAGS, LENGTHS, 0)


def test_huge_logits_and_long_sentences_stay_finite(crf):
    found = crf.probabilities(1e4 * torch.randn(2, 3, 2000).double(), torch.tensor([2000]))
    assert found.min() > -1e-9 and found.max() < 1 + 1e-9


@pytest.mark.parametrize(("tags", "lengths"), [(3, [5]), (3, [5, -1]), (2, [4])])
def test_arrays_that_do_not_fit_are_refused(tags, lengths):
    with pytest.raises(ValueError, match="do not fit"):
        forward_backward(np.ones((4, 3)), np.ones((tags, tags)), np.array(lengths))


@pytest.mark.parametrize("lengths", [[1], [1, 1], [3, 1, 2], [4, 8, 9, 1], [1024, 5]])
@pytest.mark.parametrize("spread", [1, 1000])
def test_the_gpus_scan_equals_the_cpus_steps(crf, lengths, spread):
    emissions, transitions = crf._scores(spread * torch.randn(2, 3, sum(lengths)).double())
    potentials = (emissions - emissions.amax(2, keepdim=True)).clamp(min=-200).exp()
    arguments = potentials, transitions.detach().exp(), torch.tensor(lengths)
    torch.testing.assert_close(by_scan(*arguments), by_steps(*arguments))


def test_an_ensembles_loss_is_the_sum_of_its_members(crf):
    logits = torch.randn(3, 2, 3, 6, dtype=torch.float64, requires_grad=True)
    losses = (
        crf.loss(logits, TAGS, LENGTHS, 0.7),
        sum(crf.loss(x, TAGS, LENGTHS, 0.7) for x in logits),
    )
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(x, [logits, crf.transitions]) for x in losses))
