"""Bad input is refused, with its cause, before a kernel can read it."""

import pytest
import torch

import graphnn as gnn
from graphnn import messages
from graphnn.nn import GATConv, GCNConv, GINConv, GINEConv, NNConv, SAGEConv, TransformerConv

G = gnn.Graph([[0, 1], [1, 2]], 3)
X, HEADS = torch.ones(3, 4), torch.ones(3, 2, 2)
GAT, DOT = messages.AdditiveAttention(), messages.DotAttention()

CASES = [
    (lambda: gnn.Graph(torch.ones(2, 3)), TypeError, "int64 or int32"),
    (lambda: gnn.Graph(torch.ones(3, 2, dtype=torch.int64)), ValueError, r"\[2, E\]"),
    (lambda: gnn.Graph(torch.eye(2).to_sparse()), TypeError, "sparse matrix"),
    (lambda: gnn.Graph("edges"), TypeError, "from_networkx"),
    (lambda: gnn.Graph([[0], [1]], 2.0), TypeError, "integer"),
    (lambda: gnn.Graph([[0], [1]], -2), ValueError, "not -2"),
    (lambda: gnn.Graph([[0], [2**31]]), ValueError, "nodes, not 2,147"),
    (lambda: gnn.Graph([[0], [1]], (1, 1)), ValueError, "its target"),
    (lambda: gnn.Graph([[0], [1]], (1, 2, 3)), ValueError, "num_src, num_dst"),
    (lambda: gnn.batch([G, G.edge_index]), TypeError, "item 1"),
    (lambda: gnn.Batch(G, torch.tensor([1, 1])), ValueError, "add up"),
    (lambda: gnn.propagate(G, src=X[:2]), ValueError, "3 source nodes"),
    (lambda: gnn.propagate(G), TypeError, "must be one tensor"),
    (lambda: gnn.propagate(G, src=X.long()), TypeError, "float32"),
    (lambda: gnn.propagate(G, src=X.numpy()), TypeError, "ndarray"),
    (lambda: gnn.propagate(G, src=X.to("meta")), ValueError, "graph is on cpu"),
    (lambda: gnn.propagate(G, src=X.to_sparse()), TypeError, "dense"),
    (lambda: gnn.propagate(G, "sum", src=X), TypeError, "must be a function"),
    (lambda: gnn.propagate(G, reduce="median", src=X), ValueError, "unknown reduction"),
    (lambda: gnn.propagate(G, reduce="softmax", src=X), TypeError, "score, value"),
    (lambda: gnn.propagate(G, src=X, plus=torch.ones(3)), ValueError, "plus must have shape"),
    (lambda: gnn.propagate(G, src=X, plus=1.0), TypeError, "plus must be"),
    (lambda: gnn.propagate(G, messages.weighted, src=X), TypeError, "needs edge"),
    (lambda: gnn.propagate(G, messages.weighted, src=X, edge=torch.ones(3)), ValueError, "2 edges"),
    (
        lambda: gnn.propagate(G, messages.weighted, src=X, edge=torch.ones(2, 3)),
        RuntimeError,
        "size",
    ),
    (lambda: gnn.propagate(G, messages.normalized, src=X[:, :2], dst=X[:, 0]), TypeError, "pair"),
    (lambda: gnn.propagate(G, lambda s, d, e: s[:1], src=X), ValueError, "the message has shape"),
    (lambda: gnn.propagate(G, GAT, "softmax", src=(X, HEADS), dst=X), ValueError, "cannot weight"),
    (
        lambda: gnn.propagate(G, DOT, "softmax", src=(HEADS, HEADS), dst=HEADS[:2]),
        ValueError,
        "3 target",
    ),
    (
        lambda: gnn.propagate(
            gnn.Graph([[1], [0]], 2), DOT, "softmax", src=torch.ones(2, 1, 2, 2), dst=HEADS[:2]
        ),
        TypeError,
        "pair",
    ),
    (
        lambda: gnn.propagate(
            G, messages.Relational(torch.ones(2, 4, 4)), src=X, edge=torch.tensor([0, 2])
        ),
        ValueError,
        "relations",
    ),
    (lambda: gnn.map_edges(G, lambda s, d, e: s.sum(), src=X), ValueError, "2 edges"),
    (lambda: gnn.readout(G, X[:2]), ValueError, "3 source nodes"),
    (lambda: gnn.backend("fast").__enter__(), ValueError, "unknown backend"),
    (lambda: gnn.Softmax(1.5), ValueError, "between 0 and 1"),
    (lambda: GCNConv(5, 2)(X, G), ValueError, "takes 5 features"),
    (lambda: GCNConv(4, 2)(X[:2], G), ValueError, "2 rows"),
    (lambda: GCNConv(4, 2)(X[:2], G.edge_index), ValueError, r"edge 1 \(1 -> 2\)"),
    (lambda: GCNConv(4, 2)(X.double(), G), TypeError, "float64"),
    (lambda: GCNConv(4, 2)(X[0], G), ValueError, "nodes, features"),
    (lambda: GCNConv(4, 2)(G, X), TypeError, "node features"),
    (lambda: GCNConv(4, 2).to("meta")(X, G), ValueError, "weights are on meta"),
    (lambda: GCNConv(4, 2)((X, X), G), ValueError, "one node set"),
    (lambda: GCNConv(4, 2)(X, G, torch.ones(2, 2)), ValueError, "one number per edge"),
    (lambda: GCNConv(4, 2)(X, gnn.Graph([], (3, 3))), ValueError, "within one node set"),
    (lambda: GCNConv(4, 2, node_dim=0), TypeError, "node_dim"),
    (lambda: SAGEConv(4, 2, aggr="lstm"), ValueError, "not supported"),
    (lambda: GATConv(4, 2, aggr="max"), ValueError, "not supported"),
    (lambda: GATConv(4, 2)(X, G, torch.ones(2, 1)), ValueError, "without edge_dim"),
    (lambda: TransformerConv(4, 2, edge_dim=1)(X, G), ValueError, "needs edge_attr"),
    (lambda: GINConv(torch.nn.Identity())((X, X[:, :2]), G), ValueError, "plus must have shape"),
    (lambda: GINEConv(torch.nn.Identity())(X, G, torch.ones(2, 3)), ValueError, "edge_dim"),
    (lambda: NNConv(4, 2, torch.nn.Linear(1, 7))(X, G, torch.ones(2, 1)), ValueError, "4 x 2"),
    (lambda: gnn.models.GCN(4, 4, 2, jk="sum"), ValueError, "not supported"),
]


@pytest.mark.parametrize(("call", "kind", "cause"), CASES, ids=[case[2] for case in CASES])
@pytest.mark.usefixtures("default_and_kernels")
def test_is_refused(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call()
