"""The network and the n-gram model as one calibrated set of probabilities."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pyopinion.ratings.documents import Documents
from pyopinion.ratings.encoders import pool
from pyopinion.ratings.network import RatingNetwork
from pyopinion.ratings.ngrams import NgramModel
from pyopinion.ratings.pretrained import PretrainedNetwork
from pyopinion.ratings.scopes import Scopes, marked
from pyopinion.text.ragged import Integers

Network = RatingNetwork | PretrainedNetwork

_PRIOR_STRENGTH = 4.0  # keeps calibration sane on a dev set of a few documents


class Scorer(torch.nn.Module):
    """Softmax of a weighted sum of the members' logits and a bias."""

    mixture: Tensor  # [members]
    bias: Tensor  # [classes]
    log_prior: Tensor  # [classes]

    def __init__(
        self, network: Network, ngrams: NgramModel | None, scopes: Scopes | None = None
    ) -> None:
        super().__init__()
        self.network = network
        self.ngrams, self.scopes = ngrams, scopes
        members = 1 if ngrams is None else 2
        self.register_buffer("mixture", torch.full((members,), 1 / members))
        self.register_buffer("bias", torch.zeros(network.head.out_features))
        self.register_buffer("log_prior", torch.zeros(network.head.out_features))

    def evidence(self, documents: Documents, projected: tuple[Tensor, ...] | None = None) -> Tensor:
        """Each member's logits: [documents, classes, members]."""
        documents = marked(documents, self.scopes)
        passages, pieces = documents.passages()
        logits = torch.cat([self.network(part, projected) for _, part in passages.parts()])
        members = [logits if passages is documents else pool(logits, torch.from_numpy(pieces))]
        if self.ngrams is not None:
            members.append(self.ngrams(documents) + self.log_prior)
        return torch.stack(members, 2)

    def combine(self, evidence: Tensor) -> Tensor:
        """Log probabilities [documents, classes], in float64."""
        return ((evidence * self.mixture).sum(2) + self.bias).double().log_softmax(1)

    def forward(
        self, documents: Documents, projected: tuple[Tensor, ...] | None = None
    ) -> NDArray[np.float64]:
        """Probabilities [documents, classes], on the host."""
        parts = [self.combine(self.evidence(part, projected)) for _, part in documents.parts()]
        return torch.cat(parts).exp().cpu().numpy() if parts else np.zeros((0, len(self.bias)))

    def shares(self) -> NDArray[np.float64]:
        """Of the classes in training."""
        return self.log_prior.double().softmax(0).cpu().numpy()

    def calibrate(self, evidence: Tensor, targets: Integers) -> None:
        """Choose the mixture and the bias under which these targets are most likely."""
        from scipy.optimize import minimize

        logits, gold = evidence.double().cpu(), torch.from_numpy(targets)
        sizes = [len(self.mixture), len(self.bias)]
        start = torch.cat([torch.full(sizes[:1], 1 / sizes[0]), torch.zeros(sizes[1])]).double()

        def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            with torch.enable_grad():
                values = torch.tensor(point, requires_grad=True)
                mixture, bias = values.split(sizes)
                loss = torch.nn.functional.cross_entropy(
                    logits @ mixture + bias, gold, reduction="sum"
                )
                loss = (loss + _PRIOR_STRENGTH / 2 * (values - start).square().sum()) / len(gold)
                return loss.item(), torch.autograd.grad(loss, values)[0].numpy()

        bounds = [(0, None)] * sizes[0] + [(None, None)] * sizes[1]
        best = minimize(
            loss_and_gradient, start.numpy(), jac=True, method="L-BFGS-B", bounds=bounds
        )
        for buffer, value in zip(
            (self.mixture, self.bias), torch.from_numpy(best.x).split(sizes), strict=True
        ):
            buffer.copy_(value)
