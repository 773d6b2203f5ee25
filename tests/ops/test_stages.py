"""Messages with a network on the edges, whose pointwise parts run as kernels between products."""

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from torch.nn.functional import linear, softplus

import graphnn as gnn
from graphnn.ops.routes import limits
from graphnn.ops.tracing import stages

NODES, EDGES, WIDTH = 30, 400, 6


@pytest.fixture
def stages_run(always_fused, monkeypatch):
    found, run = [], stages.Evaluation._run
    monkeypatch.setattr(stages.Evaluation, "_run", lambda *call: found.append(0) or run(*call))
    return found


def two_layers(first, second, bias):
    def message(x_j, x_i, z):
        return z + linear(linear(torch.cat([x_i, x_j, z], 1), first, bias).relu(), second)

    return message


def filtered(first, second, bias):
    def message(x_j, x_i, z):
        return (softplus(x_j) - 0.7) * linear(softplus(linear(z, second, bias)) - 0.7, second)

    return message


def encoded(first, second, bias):
    def message(x_j, x_i, z):
        return linear(torch.cat([x_i, x_j.view(-1, WIDTH), linear(z, second, bias)], 1), first)

    return lambda *ends: message(*ends).tanh().softmax(1)


@pytest.mark.parametrize("build", [two_layers, filtered, encoded])
@pytest.mark.parametrize("in_chunks", [False, True])
def test_values_and_gradients(stages_run, monkeypatch, build, in_chunks):
    if in_chunks:
        monkeypatch.setattr(limits, "CHUNK_NUMBERS", {"cpu": 512})
        monkeypatch.setattr(limits, "STORED_CHUNKS", 1)
    weights = leaf(WIDTH, 3 * WIDTH), leaf(WIDTH, WIDTH), leaf(WIDTH)
    x, z, message = leaf(NODES, WIDTH), leaf(EDGES, WIDTH), build(*weights)
    j, i = edges = random_edges(NODES, NODES, EDGES)
    assert_same(
        lambda: gnn.propagate(gnn.Graph(edges, NODES), message, src=x, dst=x, edge=z),
        lambda: torch.zeros_like(x).index_add(0, i, message(x[j], x[i], z)),
        [x, z, *weights],
        tolerance=1e-9,
    )
    assert stages_run


def test_training_on_forces(stages_run):
    weights = leaf(WIDTH, 3 * WIDTH), leaf(WIDTH, WIDTH), leaf(WIDTH)
    x, z, message = leaf(NODES, WIDTH), leaf(EDGES, WIDTH), filtered(*weights)
    j, i = edges = random_edges(NODES, NODES, EDGES)

    def force(out):
        return torch.autograd.grad(out.square().sum(), z, create_graph=True)[0]

    assert_same(
        lambda: force(gnn.propagate(gnn.Graph(edges, NODES), message, src=x, dst=x, edge=z)),
        lambda: force(torch.zeros_like(x).index_add(0, i, message(x[j], x[i], z))),
        [x, z, *weights],
        tolerance=1e-7,
    )
    assert stages_run
