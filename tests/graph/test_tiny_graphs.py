"""What a tiny graph derives with NumPy, against the steps for any other."""

import pytest
import torch
from helpers import random_edges
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

import graphnn as gnn
from graphnn.graph.checks import TINY
from graphnn.graph.relations import group_by_relation, relation_degree
from graphnn.ops.degree import degree_power

SIZES = st.integers(1, TINY), st.integers(1, TINY), st.integers(0, TINY - 1)


def twins(num_src, num_dst, count):
    edges = random_edges(num_src, num_dst, count)
    tiny, usual = (gnn.Graph(edges, (num_src, num_dst), shared_ids=True) for _ in range(2))
    usual._is_tiny = False
    assert tiny.is_tiny()
    return tiny, usual


@given(*SIZES)
@example(TINY, TINY, TINY - 1)
@example(1, 1, TINY - 1)
def test_views_and_degrees(num_src, num_dst, count):
    def forms(graph):
        looped = graph.with_self_loops()
        views = [graph, graph.without_self_loops(), looped, looped.with_self_loops(True)]
        views += [looped.reversed(), graph.reversed().with_self_loops(), looped.incidence()]
        assert all(view.endpoints().is_contiguous() for view in views)
        return [
            (view.endpoints(), view.csr(), view.in_degree(), degree_power(view, -0.5, torch.double))
            for view in views
        ]

    assert_close(*map(forms, twins(num_src, num_dst, count)), rtol=1e-15, atol=0)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@given(*SIZES, st.integers(1, 5), st.sampled_from([1, 100]))
def test_relations(dtype, num_src, num_dst, count, kinds, batch):
    relations = torch.randint(kinds, (count,), dtype=dtype)

    def forms(graph):
        groups = group_by_relation(graph, relations, kinds, batch)
        return groups, relation_degree(graph, relations, kinds)

    graphs = twins(num_src, num_dst, count)
    assert_close(*map(forms, graphs))
    relations.numpy()[:] = 0
    assert_close(*map(forms, graphs))


@pytest.mark.parametrize("wrong", [-1, 3, 2**32])
def test_ids_and_relations_are_checked(wrong):
    with pytest.raises(ValueError, match="edge 1 "):
        gnn.Graph([[0, 1], [1, wrong]], 3)
    graph, relations = gnn.Graph([[0, 1], [1, 2]]), torch.tensor([0, wrong])
    with pytest.raises(ValueError, match="from 0 to 2"):
        relation_degree(graph, relations, 3)
    with pytest.raises(ValueError, match="from 0 to 2"):
        group_by_relation(graph, relations, 3, 1)


def test_edges_in_any_layout_are_copied_in_order():
    pairs = torch.tensor([[0, 1], [2, 0], [1, 1]])
    assert gnn.Graph(pairs.T).endpoints().is_contiguous()
    assert gnn.Graph(pairs.T).edge_index.tolist() == pairs.T.tolist()
