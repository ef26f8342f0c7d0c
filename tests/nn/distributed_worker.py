"""One of two ranks, each with half of a batch. Rank 0 saves the averaged gradients."""

import os
import sys
from pathlib import Path

import torch
from torch.nn.parallel import DistributedDataParallel

from pyopinion import nn

folder, rank = Path(sys.argv[1]), int(sys.argv[2])
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
torch.manual_seed(0)
input = torch.randn(5, 4, 3, dtype=torch.float64)
weights, gradients = {}, {}
for cell, make in nn.CELLS.items():
    layer = make(3, 4, 2, bidirectional=True, dtype=torch.float64)
    parallel = DistributedDataParallel(layer)
    for _ in range(2):
        layer.zero_grad()
        parallel(input.chunk(2, 1)[rank])[0].square().mean().backward()
    weights[cell] = layer.state_dict()
    gradients[cell] = [weight.grad for weight in layer.parameters()]
if rank == 0:
    torch.save((weights, input, gradients), folder / "result.pt")
torch.distributed.destroy_process_group()
