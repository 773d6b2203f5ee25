"""Random programs of views, writes, scatters and gathers mean the same once they are lifted."""

import random

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter, softmax

import graphnn as gnn
from graphnn.ops.lazy import values
from graphnn.ops.routes import limits

NODES, EDGES, WIDTH = 7, 24, 4
PROGRAMS = 150


def _assign(a, b, index):
    a[..., :2] = b[..., 2:].clone()
    return a


def _without_gradient(a, b, index):
    with torch.no_grad():
        c = a * b
    return c


def _add_by_hand(a, b, index):
    total = a.new_zeros(*a.shape[:-2], NODES, WIDTH)
    total.index_add_(-2, index, a)
    total.index_add_(-2, index, b)
    return total.index_select(-2, index)


# Each takes two values of shape [..., E, WIDTH], and gives another.
STEPS = [
    lambda a, b, index: a + b,
    lambda a, b, index: a - b,
    lambda a, b, index: a.tanh(),
    lambda a, b, index: a * b.sigmoid(),
    lambda a, b, index: a.detach(),
    lambda a, b, index: a.clone(),
    lambda a, b, index: a.contiguous(),
    lambda a, b, index: a[...],
    lambda a, b, index: a.unsqueeze(-1).squeeze(-1),
    lambda a, b, index: a.transpose(-1, -2).transpose(-1, -2),
    lambda a, b, index: torch.cat([a.chunk(2, -1)[1], b[..., :2]], -1),
    lambda a, b, index: a + b.sum(-1, keepdim=True),
    lambda a, b, index: a - b.mean(-2, keepdim=True),
    lambda a, b, index: a.flip(-2),
    lambda a, b, index: a.softmax(-1),
    lambda a, b, index: a @ torch.arange(WIDTH**2, dtype=a.dtype).view(WIDTH, WIDTH).sin(),
    lambda a, b, index: a.add_(1),
    lambda a, b, index: a.add_(b.clone()),
    lambda a, b, index: a.neg_(),
    lambda a, b, index: a[..., 1:3].mul_(2).repeat_interleave(2, -1),
    lambda a, b, index: a + float(b.detach().abs().max()),
    lambda a, b, index: softmax(a, index, None, NODES, dim=-2),
    lambda a, b, index: softmax(a, index, None, NODES, dim=-2) * b,
    lambda a, b, index: scatter(a, index, -2, NODES, "mean").index_select(-2, index),
    lambda a, b, index: scatter(a.detach(), index, -2, NODES, "max").index_select(-2, index),
    _assign,
    _without_gradient,
    _add_by_hand,
]


class Random(MessagePassing):
    def __init__(self, seed):
        choices = random.Random(seed)
        super().__init__(choices.choice(["sum", "mean", "softmax", ["sum", "var"]]))
        self.seed = seed

    def forward(self, x, edge_index, z):
        x, z = x.clone(), z.clone()
        out = self.propagate(edge_index, x=x, z=z)
        return torch.cat([each.flatten() for each in (out, x, z, self.kept)])

    def message(self, x_i, x_j, z, index):
        choices, found = random.Random(self.seed), [x_i, x_j, z]
        for _ in range(choices.randint(2, 9)):
            a, b = choices.choice(found), choices.choice(found)
            found.append(choices.choice(STEPS)(a, b, index))
        self.kept = choices.choice([*found, torch.zeros(1), torch.zeros(1), torch.zeros(1)])
        return found[-1] + choices.choice(found) if choices.random() < 0.7 else found[-1]


@pytest.fixture
def without_new_kernels(monkeypatch, kernels):
    """Compiling one for each program would take minutes."""
    plan = values.best_plan
    monkeypatch.setattr(
        values,
        "best_plan",
        lambda *key: plan(*key)._replace(kernel=None, obstacle="unwanted"),
    )
    monkeypatch.setattr(limits, "CHUNK_NUMBERS", {"cpu": 64})
    monkeypatch.setattr(limits, "STORED_CHUNKS", 2)


@pytest.mark.parametrize("lead", [(), (2,)])
@pytest.mark.parametrize("has_grad", [True, False])
@pytest.mark.usefixtures("without_new_kernels")
def test_random_programs(lead, has_grad):
    compared = 0
    for seed in range(PROGRAMS):
        layer, edges = Random(seed), random_edges(NODES, NODES, EDGES)
        net, x, z = gnn.lift(layer), leaf(*lead, NODES, WIDTH), leaf(*lead, EDGES, WIDTH)
        with torch.set_grad_enabled(has_grad):
            try:
                out = layer(x, edges, z)
                if has_grad:
                    torch.autograd.grad(out.sum(), [x, z], allow_unused=True)
            except RuntimeError:  # autograd refuses some of the writes
                continue
            try:
                assert_same(
                    lambda: net(x, edges, z),  # noqa: B023
                    lambda: layer(x, edges, z),  # noqa: B023
                    [x, z],
                    tolerance=1e-8,
                )
            except (AssertionError, RuntimeError) as error:
                error.add_note(f"in program {seed}")
                raise
        compared += 1
    assert compared > PROGRAMS // 2
