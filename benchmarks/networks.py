"""Lifted and pruned models against the models that they came from. Times are in ms."""

import io
import statistics
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import nn as pyg

import graphnn as gnn
from benchmarks.classic import disc, paired
from benchmarks.timing import Step, race, report, run_jobs


def step_of(model: nn.Module, loss: Callable[[nn.Module], Tensor], optimiser: type) -> Step:
    optimizer = optimiser(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()

    return step


def in_plain_torch(model: nn.Module) -> nn.Module:
    for module in model.modules():
        module.__class__ = getattr(nn, type(module).__name__, type(module))
    return model


def resnet() -> None:
    model = in_plain_torch(gnn.models.resnet18())
    net = gnn.lift(model)

    def training(model: nn.Module, make: Callable[[], object], batch: int) -> Step:
        labels = torch.arange(batch)
        return step_of(
            model, lambda m: functional.cross_entropy(m(make()), labels), torch.optim.SGD
        )

    for batch, side in ((8, 224), (32, 32)):
        x = torch.randn(batch, 3, side, side)
        pairs = paired(*(training(m, lambda x=x: x, batch) for m in (net, model)), 10)
        print(f"{batch} x {side}^2: {statistics.median(a / b for a, b in pairs):.3f} of torch")
    for batch, side, share in ((2, 512, 0.1), (1, 512, 0.1), (2, 512, 0.5), (4, 200, 0.1)):
        x, mask = torch.randn(batch, 3, side, side), disc(side, share)
        grid, last = gnn.Grid(mask.shape, mask), x.contiguous(memory_format=torch.channels_last)
        dense = {"torch": (model, lambda x=x: x), "channels-last": (model, lambda x=last: x)}
        for label, make in (
            ("", lambda x=x, grid=grid: grid.signal(x)),
            (", new grid", lambda x=x, mask=mask: gnn.Grid(mask.shape, mask).signal(x)),
        ):
            cases, label = (
                {"graphnn": (net, make), **dense},
                f"{batch} x {side}^2, {share:.0%}{label}",
            )
            steps = {name: training(m.train(), f, batch) for name, (m, f) in cases.items()}
            report(label, race(steps, 2))
            with torch.no_grad():
                calls = {name: lambda m=m, f=f: m.eval()(f()) for name, (m, f) in cases.items()}
                report("  inference", race(calls, 1))


def stored_bytes(model: nn.Module) -> int:
    torch.save(model.state_dict(), file := io.BytesIO())
    return file.tell()


@torch.no_grad()
def pruned() -> None:
    layers = nn.Linear(784, 2048), nn.Linear(2048, 2048), nn.Linear(2048, 10)
    model = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    small = gnn.prune(model, 0.95)
    print(f"stored size {stored_bytes(small) / stored_bytes(model):.3f} of dense")
    for batch in (128, 1, 2000):
        x = torch.randn(batch, 784)
        calls = {"graphnn": lambda x=x: small(x), "dense": lambda x=x: model(x)}
        report(f"MLP, batch {batch}", race(calls, 1))
    model, x = gnn.models.resnet18().eval(), torch.randn(8, 3, 224, 224)
    for name, small in (
        ("90% of the edges", gnn.prune(model, 0.9)),
        ("half the channels", gnn.prune_channels(model, 0.5, x[:1])),
    ):
        report(
            f"ResNet-18, {name}",
            race({"graphnn": lambda m=small: m(x), "dense": lambda: model(x)}, 2),
        )


class TwoLayers(nn.Module):
    """The network of PyG's own examples, with dropout before each layer."""

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.first(functional.dropout(x, 0.5, self.training), edge_index).relu()
        return self.second(functional.dropout(x, 0.5, self.training), edge_index)


def lifted_pyg() -> None:
    for name in ("cora", "pubmed"):
        data = gnn.data.load(name).to_pyg()
        width, classes, chosen = data.x.shape[1], int(data.y.max()) + 1, data.train_mask
        cases = {
            "GCN example": TwoLayers(pyg.GCNConv(width, 16), pyg.GCNConv(16, classes)),
            "SAGE example": TwoLayers(pyg.SAGEConv(width, 16), pyg.SAGEConv(16, classes)),
            "GAT example": TwoLayers(
                pyg.GATConv(width, 8, 8, dropout=0.6), pyg.GATConv(64, classes, dropout=0.6)
            ),
            "models.GCN": pyg.GCN(width, 64, 2, classes, 0.5),
            "models.GCN, cached": pyg.GCN(width, 16, 2, classes, cached=True),
            "models.GraphSAGE": pyg.GraphSAGE(width, 64, 2, classes, 0.5),
            "models.GAT": pyg.GAT(width, 64, 2, classes, 0.5, heads=4),
        }

        def loss(model: nn.Module, data: object = data, chosen: Tensor = chosen) -> Tensor:
            return functional.cross_entropy(model(data.x, data.edge_index)[chosen], data.y[chosen])

        for label, model in cases.items():
            both = {"graphnn": gnn.lift(model), "pyg": model}
            steps = {key: step_of(each, loss, torch.optim.Adam) for key, each in both.items()}
            report(f"{label}, {name}", race(steps, 1))


if __name__ == "__main__":
    run_jobs(__doc__, resnet, pruned, lifted_pyg)
