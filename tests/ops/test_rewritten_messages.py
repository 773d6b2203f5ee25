"""Messages that are rearranged so that their products leave the edges."""

import pytest
import torch
from helpers import assert_same, dense_reduce, leaf, random_edges
from torch import nn

import graphnn as gnn

NODES, EDGES = 9, 50


class Messages(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.score = nn.Linear(8, 6), nn.Linear(6, 3), nn.Linear(4, 1)
        self.other, self.matrix = nn.Linear(8, 6), nn.Linear(3, 8)
        self.table = nn.Parameter(torch.randn(3, 4, 2))

    def linear_end(self, s, d, e):
        return self.second(self.first(torch.cat([s, d], 1)).relu()).view(-1, 3, 1)

    def inner_sum(self, s, d, e):
        return ((s * d).view(-1, 2, 2) * e[:, :2].unsqueeze(-1)).sum(1)

    def one_output(self, s, d, e):
        return s * self.score((s + d).tanh()).sigmoid() * ((s * d) @ self.table[0, :, 0])[:, None]

    def by_matmul(self, s, d, e):
        return (torch.cat([s, d], 1) @ self.first.weight.T).tanh()

    def towers(self, s, d, e):
        both = torch.cat([s.view(-1, 1, 4).repeat(1, 2, 1), torch.stack([d, -d], 1)], -1)
        return torch.stack([self.first(both[:, 0]).relu(), self.other(both[:, 1]).relu()], 1)

    def network_matrix(self, s, d, e):
        return (s.unsqueeze(1) @ self.matrix(e.tanh()).view(-1, 4, 2)).squeeze(1)

    def looked_up_matrix(self, s, d, e):
        kinds = (e[:, 0].detach() > 0).long() - 1  # torch counts -1 from the end
        return torch.bmm(s.unsqueeze(1), self.table[kinds]).squeeze(1)


NAMES = [name for name in vars(Messages) if not name.startswith("_")]


def run(name, reduce):
    model, edges = Messages().double(), random_edges(NODES, NODES, EDGES)
    message, graph = getattr(model, name), gnn.Graph(edges, NODES)
    x, y, z = leaf(NODES, 4), leaf(NODES, 4), leaf(EDGES, 3)

    def actual():
        return gnn.propagate(graph, message, reduce, src=x, dst=y, edge=z)

    def expected():
        return dense_reduce(reduce, message(x[edges[0]], y[edges[1]], z), edges[1], NODES)

    assert_same(actual, expected, [x, y, z, *model.parameters()])
    return [step.why for step in gnn.explain(actual)]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("reduce", ["sum", "mean", "var"])
def test_results_and_gradients(name, reduce, always_traced):
    found = run(name, reduce)
    if name != "looked_up_matrix" and reduce != "var":
        assert found == ["one fused kernel, generated from it"]


@pytest.mark.parametrize("name", NAMES)
def test_in_chunks(name, small_chunks):
    run(name, "var")


def test_plus_follows_the_last_layer(always_traced):
    model, graph = Messages().double(), gnn.Graph(random_edges(NODES, NODES, EDGES), NODES)
    x, plus = leaf(NODES, 4), leaf(3, 1)
    assert_same(
        lambda: gnn.propagate(graph, model.linear_end, src=x, dst=x, plus=plus),
        lambda: gnn.propagate(graph, model.linear_end, src=x, dst=x) + plus,
        [x, plus],
    )


def test_narrow_rows_for_each_edge_are_made_in_chunks(small_chunks):
    model, edges, x = Messages().double(), random_edges(NODES, NODES, EDGES), leaf(NODES, 4)

    def message(s, d, e):
        return model.second(model.first(torch.cat([s, d], 1)).relu()).softmax(1)[:, :2]

    def actual():
        return gnn.map_edges(edges, message, src=x, dst=x)

    assert_same(actual, lambda: message(x[edges[0]], x[edges[1]], None), [x, *model.parameters()])
    assert "chunks" in gnn.explain(actual)[0].why
