"""Our models in PyG's loaders, in Lightning, and exported."""

import copy
import sys

import pytest
import torch
from helpers import labelled_graph, random_edges
from torch.export import Dim
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import graphnn as gnn
from graphnn import models

NODES, EDGES = Dim.DYNAMIC, Dim.DYNAMIC
OF_NODES = {
    "GCN": lambda: models.GCN(3, 8, 2, 2),
    "GAT": lambda: models.GAT(3, 8, 2, 2, heads=2),
    "GraphSAGE": lambda: models.GraphSAGE(3, 8, 2, 2),
    "GCNII": lambda: models.GCNII(3, 8, 2, 2),
    "NodeNetwork": lambda: models.Choice(
        [models.NodeNetwork(3, 8, 2, hops=1, spread=2, two_way=True)]
    ),
}
OF_GRAPHS = {
    name: lambda name=name: getattr(models, name)(3, 8, 2, 2, edge_dim=4)
    for name in ("GraphNetwork", "DMPNN", "MPNN")
}


def molecule(atoms):
    bonds = random_edges(atoms, atoms, 2 * atoms)
    return Data(
        torch.randn(atoms, 3), torch.cat([bonds, bonds.flip(0)], 1), torch.randn(4 * atoms, 4)
    )


def inputs(name, *sizes):
    (batch,) = DataLoader([*map(molecule, sizes)], len(sizes))
    return (batch.x, batch.edge_index, batch.edge_attr, batch.batch)[: 2 if name in OF_NODES else 4]


def free_sizes(name):
    return ({0: NODES}, {1: EDGES}, {0: EDGES}, {0: NODES})[: 2 if name in OF_NODES else 4]


@pytest.mark.parametrize("name", OF_GRAPHS)
def test_pygs_batches_give_a_row_per_graph(name):
    model, graphs = OF_GRAPHS[name](), [*map(molecule, (4, 1, 7))]
    (batch,) = DataLoader(graphs, 3)
    each = torch.cat([model(g.x, g.edge_index, g.edge_attr) for g in graphs])
    assert_close(model(batch.x, batch.edge_index, batch.edge_attr, batch.batch), each)
    assert_close(model(batch.x, gnn.Graph.from_pyg(batch), batch.edge_attr), each)


@pytest.mark.parametrize("name", [*OF_NODES, *OF_GRAPHS])
def test_export_serves_other_sizes(name):
    model = (OF_NODES | OF_GRAPHS)[name]().eval()
    program = torch.export.export(model, inputs(name, 5, 6), dynamic_shapes=free_sizes(name))
    for other in (inputs(name, 9, 3, 12), inputs(name, 8), inputs(name, 1, 1)):
        assert_close(program.module()(*other), model(*other))


@pytest.mark.parametrize("name", ["GCN", "GraphNetwork"])
def test_onnx_serves_other_sizes(name, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, file = (OF_NODES | OF_GRAPHS)[name]().eval(), tmp_path / "model.onnx"
    torch.onnx.export(model, inputs(name, 5, 6), file, dynamic_shapes=free_sizes(name))
    session = runtime.InferenceSession(file)
    for other in (inputs(name, 90, 3, 120), inputs(name, 1)):
        feeds = {slot.name: t.numpy() for slot, t in zip(session.get_inputs(), other, strict=True)}
        assert_close(torch.from_numpy(session.run(None, feeds)[0]), model(*other))


def test_lightning_trains_as_a_plain_loop_does(tmp_path):
    lightning = pytest.importorskip("lightning")
    data, model = labelled_graph("alike"), models.GraphSAGE(4, 8, 2, 2)
    plain = copy.deepcopy(model)

    def batches():
        return gnn.data.NeighborLoader(data.graph, None, [3, 3], 400, seed=0)

    def loss(model, batch):
        return torch.nn.functional.cross_entropy(
            model(data.x[batch.nodes], batch.blocks), data.y[batch.seeds]
        )

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return loss(self.model, batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, logger=False, default_root_dir=tmp_path
    )
    trainer.fit(Module(), batches())
    optimizer = torch.optim.SGD(plain.parameters(), 0.1)
    for batch in batches():
        optimizer.zero_grad()
        loss(plain, batch).backward()
        optimizer.step()
    assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("rdkit", "chem", lambda: gnn.data.Molecules(["C"])),
        ("rdkit", "chem", lambda: gnn.data.read_molecules("a.csv")),
        ("rdkit", "chem", lambda: gnn.data.read_molecules("a.sdf")),
        ("matplotlib", "plot", lambda: gnn.draw(gnn.chain(2))),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, extra, use):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install ".\[{extra}\]"'):
        use()


class Sums(torch.nn.Module):
    def forward(self, x, edge_index):
        return gnn.propagate(edge_index, src=x)


class Swept(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = gnn.nn.GRU(3, 2)

    def forward(self, x, edge_index):
        return self.layer(x, graph=edge_index)[0]


@pytest.mark.parametrize(
    "build",
    [
        lambda: gnn.nn.GCNConv(3, 2),
        lambda: gnn.models.GAT(3, 4, 2),
        lambda: gnn.nn.EdgeConv(torch.nn.Linear(6, 2)),
        lambda: gnn.lift(pyg.GraphSAGE(3, 4, 2)),
        Sums,
        Swept,
    ],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_torchscript_points_to_export(build):
    example = torch.randn(4, 3), torch.tensor([[0, 1, 2], [1, 2, 3]])
    with pytest.raises(RuntimeError, match=r"torch\.export"):
        torch.jit.trace(build(), example)
    with pytest.raises(RuntimeError, match=r"torch\.export"):
        torch.jit.script(build())
