import pytest
import torch
import torch_geometric.nn.models as pyg
from helpers import assert_same, leaf, random_edges
from torch.testing import assert_close

import graphnn as gnn


@pytest.mark.parametrize("out_channels", [None, 6])
@pytest.mark.parametrize("norm", [None, "batch_norm"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GCN", {}),
        ("GraphSAGE", {"act": "elu"}),
        ("GIN", {}),
        ("GAT", {"heads": 3}),
        ("GAT", {"heads": 3, "v2": True}),
    ],
    ids=str,
)
@pytest.mark.usefixtures("default_and_kernels")
def test_loads_pygs_weights_and_agrees(name, options, norm, out_channels):
    if name == "GIN" and out_channels:
        out_channels = 15  # the last network has the hidden width, which PyG's has only then
    ours, theirs = (
        getattr(library, name)(4, 15, 3, out_channels, norm=norm, **options).double()
        for library in (gnn.models, pyg)
    )
    ours.load_state_dict(theirs.state_dict())
    x, edges = leaf(9, 4), random_edges(9, 9, 40)
    assert_same(lambda: ours(x, edges), lambda: theirs(x, edges), [x])


@pytest.mark.usefixtures("kernels")
def test_mostly_zero_features_give_the_dense_result():
    model, edges = gnn.models.GCN(200, 8).double(), random_edges(9, 9, 40)
    x = (torch.rand(9, 200) < 0.05).double()
    assert_same(
        lambda: model(x, edges),
        lambda: model(x.clone().requires_grad_(), edges),
        list(model.parameters()),
    )


def molecules(sizes):
    graphs = [gnn.Graph(random_edges(n, n, 2 * n - 2), n) for n in sizes]
    return (
        graphs,
        [torch.randn(n, 4) for n in sizes],
        [torch.eye(3)[torch.randint(3, (g.num_edges,))] for g in graphs],
    )


def test_mpnn_gives_each_graph_its_own_result_in_a_batch():
    model, (graphs, atoms, bonds) = gnn.models.MPNN(4, 16, edge_dim=3), molecules([5, 1, 8])
    alone = torch.cat([model(*parts) for parts in zip(atoms, graphs, bonds, strict=True)])
    assert_close(model(torch.cat(atoms), gnn.batch(graphs), torch.cat(bonds)), alone)


def test_mpnn_compiles_whole_and_takes_autocast():
    model, (graphs, atoms, bonds) = gnn.models.MPNN(4, 16, edge_dim=3), molecules([5, 1, 8])
    inputs = torch.cat(atoms), gnn.batch(graphs), torch.cat(bonds)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_same(
        lambda: compiled(*inputs), lambda: model(*inputs), list(model.parameters()), tolerance=1e-5
    )
    with torch.autocast("cpu", torch.bfloat16):
        narrow = model(*inputs)
    assert_close(narrow.float(), model(*inputs), rtol=0, atol=0.02)


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GIN", "GAT", "MPNN"])
@pytest.mark.usefixtures("kernels")
def test_overfits_and_repeats_bit_for_bit(name):
    graphs, atoms, bonds = molecules([5, 3, 8, 6])
    big, x, bonds, targets = (
        gnn.batch(graphs),
        torch.cat(atoms),
        torch.cat(bonds),
        torch.randn(4, 1),
    )

    def train():
        torch.manual_seed(0)
        is_mpnn = name == "MPNN"
        model = getattr(gnn.models, name)(
            4, 16, 2, 1, **({"edge_dim": 3} if is_mpnn else {"dropout": 0.01})
        )
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(200):
            optimizer.zero_grad()
            out = model(x, big, bonds) if is_mpnn else gnn.readout(big, model(x, big), "mean")
            loss = (out - targets).square().mean()
            loss.backward()
            optimizer.step()
        return loss.item()

    assert train() == train() < 0.02 * targets.var()
