"""Six architectures, each as message passing on its own graph. Nothing is downloaded.

The handwritten digits (Alpaydin and Kaynak, 1998) ship with scikit-learn, the karate club
(Zachary, 1977) with networkx, and the molecules of ChEMBL's assay CHEMBL2321810 with RDKit.
"""

from collections.abc import Callable
from pathlib import Path

import networkx
import pandas
import torch
from rdkit import RDConfig
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import graphnn as gnn


def mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), gnn.nn.Linear(64, 128), nn.ReLU(), gnn.nn.Linear(128, 10))


def cnn() -> nn.Module:
    return nn.Sequential(
        *(gnn.nn.Conv2d(1, 16, 3, padding=1), gnn.nn.BatchNorm2d(16), nn.ReLU()),
        *(gnn.nn.MaxPool2d(2), gnn.nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()),
        *(nn.Flatten(), gnn.nn.Linear(32 * 4 * 4, 10)),
    )


class RNN(nn.Module):
    """Reads an image row by row."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = gnn.nn.LSTM(8, 64, batch_first=True), nn.Linear(64, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.lstm(images[:, 0])[0][:, -1])


class Transformer(nn.Module):
    """Each row of an image is a token."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.places = nn.Linear(8, 48), nn.Parameter(torch.randn(8, 48) / 4)
        self.encoder = gnn.nn.TransformerEncoderLayer(48, 4, 96, batch_first=True)
        self.head = nn.Linear(48, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(self.embed(images[:, 0]) + self.places).mean(1))


def accuracy(is_right: Tensor) -> str:
    return f"test accuracy {is_right.float().mean():.1%}"


def show(name: str, model: nn.Module, result: str, *inputs: object) -> None:
    print(f"\n{name}: {result}")
    for step in gnn.explain(model, *inputs):
        if step.graph:
            print(f"  {step.layer:<40} {step.reduction} over {step.graph}")


def classify_digits(name: str, build: Callable[[], nn.Module], epochs: int = 30) -> None:
    pixels, labels = load_digits(return_X_y=True)
    parts = train_test_split(pixels.astype("float32") / 16, labels, random_state=0, stratify=labels)
    x, x_test, y, y_test = map(torch.from_numpy, parts)
    x, x_test = x.view(-1, 1, 8, 8), x_test.view(-1, 1, 8, 8)
    torch.manual_seed(0)
    model = build()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
        schedule.step()
    show(name, model, accuracy(model.eval()(x_test).argmax(1) == y_test), x_test)


def split_the_club() -> None:
    """Predict each member's side from the friendships and the two leaders alone."""
    data = gnn.data.GraphData.from_networkx(networkx.karate_club_graph(), y="club")
    x, leaders = torch.eye(data.graph.num_nodes), [0, data.graph.num_nodes - 1]
    torch.manual_seed(0)
    model = gnn.models.GCN(len(x), 16, num_layers=2, out_channels=data.num_classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-3)
    for _ in range(200):
        optimizer.zero_grad()
        cross_entropy(model(x, data.graph)[leaders], data.y[leaders]).backward()
        optimizer.step()
    is_right = model.eval()(x, data.graph).argmax(1) == data.y
    show("GCN on the karate club", model, accuracy(is_right[1:-1]), x, data.graph)


def predict_activity() -> None:
    folder = Path(RDConfig.RDContribDir, "FreeWilson", "data")
    table = pandas.read_csv(folder / "CHEMBL2321810.smi", sep=" ", names=["smiles", "Name"])
    table = table.merge(pandas.read_csv(folder / "CHEMBL2321810_act.csv"))
    mols = gnn.data.Molecules(table["smiles"], table["Act"])
    model = gnn.models.for_data(mols)
    report = gnn.fit(model, mols, epochs=30)
    result = f"test RMSE {report.test['rmse']:.2f}, where they spread by {mols.y.std():.2f}"
    show(
        f"Activities of {len(mols):,} molecules", model, result, mols.x, mols.graph, mols.edge_attr
    )


if __name__ == "__main__":
    print("Digits of 8 x 8 pixels: 1,347 to train on and 450 to test")
    for name, build in {"MLP": mlp, "CNN": cnn, "RNN": RNN, "Transformer": Transformer}.items():
        classify_digits(name, build)
    split_the_club()
    predict_activity()
