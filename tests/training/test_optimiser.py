from copy import deepcopy

import pytest
import torch

from pyopinion.training.optimiser import Group, Optimisation, Optimiser


@pytest.mark.parametrize("clip", [None, 0.1, 1e6])
@pytest.mark.parametrize(("method", "momentum"), [("adam", 0), ("sgd", 0), ("sgd", 0.7)])
def test_updates_match_torch_optim(method, momentum, clip):
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Embedding(6, 19, sparse=True), torch.nn.Linear(19, 3))
    theirs = deepcopy(ours)
    theirs[0].sparse = False
    groups = [Group([ours[0].weight], l2_scale=0, sparse=True), Group([*ours[1].parameters()], 0.1)]
    optimiser = Optimiser(groups, Optimisation(1, 0.1, method, momentum, l2=0.01, clip=clip))
    groups = [
        {"params": theirs[0].parameters(), "lr": 0.1},
        {"params": theirs[1].parameters(), "lr": 0.01, "weight_decay": 0.01},
    ]
    reference = (
        torch.optim.Adam(groups) if method == "adam" else torch.optim.SGD(groups, momentum=momentum)
    )
    words = torch.tensor([4, 1, 4, 2])
    for _ in range(5):
        ours(words).square().mean().backward()
        optimiser.step(0.1)
        theirs(words).square().mean().backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(theirs.parameters(), clip)
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_gradient_whose_squares_overflow_still_moves_the_weights():
    weight = torch.zeros(2, requires_grad=True)
    weight.grad = torch.tensor([3e25, -1e25])
    Optimiser([Group([weight])], Optimisation(1, 0.1, "sgd", clip=4.0)).step(0.1)
    torch.testing.assert_close(weight.detach(), torch.tensor([-0.3, 0.1]))


def test_rows_outside_a_batch_do_not_move():
    table = torch.nn.Embedding(3, 2, sparse=True)
    optimiser = Optimiser([Group([table.weight], sparse=True)], Optimisation(1, 0.1, l2=0.1))
    for word in (0, 1):
        before = table.weight.detach().clone()
        table(torch.tensor([word])).sum().backward()
        optimiser.step(0.1)
        assert (table.weight != before).any(1).tolist() == [row == word for row in range(3)]


def test_the_schedule():
    settings = Optimisation(1, 2.0, rate_decay=0.5, anneal=0.5)
    assert [settings.rate_at(0, done) for done in (0, 0.5, 0.75)] == [2, 2, 1]
    assert settings.rate_at(3, 0) == 0.25
