import pytest
import torch
from helpers import assert_same, leaf
from hypothesis import given
from hypothesis import strategies as st
from torch.profiler import ProfilerActivity, profile

import graphnn as gnn


def accumulate(level, states, x):
    return gnn.propagate(level, src=states, plus=x)


@given(st.integers(0, 9), st.integers(0, 25))
def test_path_sums_are_a_matrix_inverse(route, count, num_edges):
    pairs = torch.randint(max(count, 1), (2, num_edges)).sort(0).values
    edges, x = torch.randperm(count)[pairs[:, pairs[0] != pairs[1]]], leaf(count, 2)
    matrix = x.new_zeros(count, count).index_put(tuple(edges.flip(0)), x.new_ones(()), True)
    assert_same(
        lambda: gnn.sweep(edges, accumulate, x),
        lambda: torch.linalg.solve(torch.eye(count) - matrix, x),
        [x],
    )


def test_initial_states_and_tuples():
    def deepest(level, states, inputs):
        return gnn.propagate(level, gnn.messages.copy, "max", src=states) + inputs[0] * inputs[1]

    out = gnn.sweep(
        gnn.tree([-1, 0, 0, 2]),
        deepest,
        (torch.ones(4), torch.full((4,), 2.0)),
        torch.tensor([10.0, 0]),
    )
    assert out.tolist() == [14, 12, 4, 2]
    with pytest.raises(ValueError, match="2 nodes that no edge enters"):
        gnn.sweep(gnn.tree([-1, 0, 0, 2]), accumulate, torch.ones(4), torch.ones(3))


@pytest.mark.usefixtures("default_and_kernels")
def test_second_derivatives_and_transforms():
    dag, x = gnn.Graph([[0, 0, 1, 2, 0], [1, 2, 3, 3, 3]]), leaf(4, 2)

    def run(x):
        return gnn.sweep(dag, lambda *step: accumulate(*step).sin(), x)

    assert torch.autograd.gradgradcheck(run, x)
    torch.testing.assert_close(
        torch.func.jacfwd(run)(x), torch.autograd.functional.jacobian(run, x)
    )


def test_allocation_is_linear_in_the_length():
    def allocated(length):
        layer, x = gnn.nn.LSTM(8, 8), torch.randn(length, 8, requires_grad=True)
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
            layer(x, graph=gnn.tree([*range(1, length), -1]))[0].sum().backward()
        return sum(max(event.self_cpu_memory_usage, 0) for event in recording.events())

    assert allocated(200) < 10.5 * allocated(20)
