"""Trains a lifted layer and its original in several processes, each with its own graphs."""

import torch
from helpers import leaf, random_edges
from own_pyg_layers import Attention
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

import graphnn as gnn

distributed.init_process_group("gloo")
torch.manual_seed(0)
layer = Attention().double()
del layer.net  # which it does not use
models = [DistributedDataParallel(each) for each in (gnn.lift(layer), layer)]
optimisers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models]
torch.manual_seed(distributed.get_rank())
for _ in range(3):
    arguments = leaf(50, 8), random_edges(50, 50, 30_000), leaf(30_000, 3)
    for model, optimiser in zip(models, optimisers, strict=True):
        optimiser.zero_grad()
        model(*arguments).square().mean().backward()
        optimiser.step()
torch.testing.assert_close(*(model.state_dict() for model in models))
print("agrees")
distributed.destroy_process_group()
