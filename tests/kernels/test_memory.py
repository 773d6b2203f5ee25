"""Kernels write all of their output and nothing else, and build no edges x width tensor."""

import pytest
import torch
from helpers import assert_same, leaf, random_edges
from torch.profiler import ProfilerActivity, profile

import graphnn as gnn
from graphnn import messages

CALLS = {
    "sum": lambda g, x, w: gnn.propagate(g, messages.weighted, "sum", src=x, edge=w),
    "max": lambda g, x, w: gnn.propagate(g, messages.weighted, "max", src=x, edge=w),
    "products": lambda g, x, w: gnn.map_edges(g, messages.dot, src=x, dst=x) * w,
    "gat": lambda g, x, w: gnn.propagate(
        g, messages.AdditiveAttention(), gnn.Softmax(0.5), src=(x[..., 0], x), dst=x[..., 1], edge=w
    ),
    "gatv2": lambda g, x, w: gnn.propagate(
        g, messages.GATv2Attention(x[0]), "softmax", src=x, dst=x
    ),
    "dot": lambda g, x, w: gnn.propagate(g, messages.DotAttention(), "softmax", src=(x, x), dst=x),
    "relation": lambda g, x, w: gnn.propagate(
        g, messages.Relational(x[:2, :1, :, None] * x[2, 0]), src=x, edge=(w[:, 0] > 0).long()
    ),
    "depthwise": lambda g, x, w: gnn.propagate(
        g, messages.Relational(x[:2, 0, :, None, None]), src=x, edge=(w[:, 0] > 0).long()
    ),
    "generated": lambda g, x, w: gnn.propagate(
        g, lambda s, d, e: (s - d).tanh() * e[..., None], "max", src=x, dst=x, edge=w
    ),
    "dropout": lambda g, x, w: gnn.nn.Dropout()(x),
}
MARGIN, CANARY = 64, 12345


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("route", ["numba", "triton"], indirect=True)
def test_outputs_are_filled_and_not_overrun(
    name, route, short_segments, always_traced, monkeypatch
):
    padded = []

    def poisoned(shape, dtype, device):
        block = torch.full(
            (torch.Size(shape).numel() + 2 * MARGIN,), CANARY, dtype=dtype, device=device
        )
        padded.append(block)
        inner = block[MARGIN:-MARGIN].fill_(torch.nan if dtype.is_floating_point else -7)
        return block.new_zeros(0).set_(block.untyped_storage(), inner.storage_offset(), shape)

    for module in ("dropout.op", "relation.cpu", "relation.cpu_weights", "program.launching"):
        monkeypatch.setattr(f"graphnn.kernels.{module}.empty", poisoned)
    g, x, w = gnn.Graph(random_edges(7, 7, 60), 7), leaf(7, 3, 5), leaf(60, 3)
    assert_same(
        lambda: CALLS[name](g, x, w), gnn.backend("reference")(lambda: CALLS[name](g, x, w)), [x, w]
    )
    assert padded
    assert all(
        (block[:MARGIN] == CANARY).all() and (block[-MARGIN:] == CANARY).all() for block in padded
    )


@pytest.mark.parametrize("name", CALLS)
def test_no_row_per_edge(name):
    g, x, w = gnn.Graph(random_edges(50, 50, 20_000), 50), leaf(50, 2, 70), leaf(20_000, 2)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        CALLS[name](g, x, w).sum().backward()
    largest = max(event.self_cpu_memory_usage for event in recording.events())
    assert x.nbytes <= largest <= 2 * w.nbytes
