"""What `fit` reaches with its defaults, beside an MLP, PyG's layers and full-batch training."""

import gzip
import json
import os
import statistics
from dataclasses import replace
from pathlib import Path

import scipy.sparse
import torch
import torch_geometric.nn as pyg
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPClassifier

import graphnn as gnn
from benchmarks.timing import run_jobs


def percent(scores: list[float]) -> str:
    return f"{100 * statistics.mean(scores):.1f} +- {100 * statistics.stdev(scores):.1f}"


def facebook() -> gnn.data.GraphData:
    folder = Path(os.environ["GRAPHNN_DATA"], "large")
    files = folder / "facebook_edges.csv.gz", folder / "facebook_target.csv.gz"
    data = gnn.data.read_graph(*files, "page_type", features=[], undirected=True)
    words = json.loads(gzip.decompress((folder / "facebook.json.gz").read_bytes()))
    x = torch.zeros(data.graph.num_nodes, 4714)
    for row, node in enumerate(data.node_ids):
        x[row, words[str(node)]] = 1
    return replace(data, x=x)


def rewired(data: gnn.data.GraphData, only_unlike: bool) -> gnn.data.GraphData:
    pairs = torch.randint(len(data.y), (2, data.graph.num_edges // 2))
    pairs = pairs[:, data.y[pairs[0]] != data.y[pairs[1]]] if only_unlike else pairs
    return gnn.data.GraphData(gnn.Graph(pairs, len(data.y)), data.x, data.y).to_undirected()


def nodes() -> None:
    """`for_data` against scikit-learn's MLP on the features alone, with the same splits."""
    cora = gnn.data.load("cora")
    tasks = {
        "cora": cora,
        "citeseer": gnn.data.load("citeseer"),
        "pubmed": gnn.data.load("pubmed"),
        "cora, random edges": rewired(cora, False),
        "cora, edges between classes": rewired(cora, True),
        "cora, two irrelevant features": gnn.data.GraphData(
            cora.graph, torch.randn(2708, 2), cora.y
        ),
    }
    for name, data in tasks.items():
        ours, theirs = [], []
        for seed in range(3):
            report = gnn.fit(gnn.models.for_data(data, seed=seed), data, seed=seed, progress=False)
            train, val, test = (
                (scipy.sparse.csr_array(data.x[r].numpy()), data.y[r].numpy()) for r in report.split
            )
            mlps = [
                MLPClassifier(
                    (64,), alpha=alpha, learning_rate_init=0.01, max_iter=50, random_state=seed
                )
                for alpha in (1e-4, 0.1)
            ]
            best = max((mlp.fit(*train) for mlp in mlps), key=lambda mlp, val=val: mlp.score(*val))
            ours.append(report.test["accuracy"])
            theirs.append(best.score(*test))
        print(f"{name}: for_data {percent(ours)}, MLP {percent(theirs)}", flush=True)


def rare() -> None:
    """3% of the nodes are positive. The same labels as a measurement are the score to match."""
    for name in ("cora", "citeseer"):
        papers, scores = gnn.data.load(name), {"classes": [], "a measurement": []}
        for seed in range(20):
            is_topic = papers.y == seed % papers.num_classes
            y = (is_topic & (torch.rand(len(is_topic)) < 0.03 / is_topic.float().mean())).long()
            split = gnn.data.random_split(len(y), (0.5, 0.15, 0.35), seed, y)
            for kind, labels in zip(scores, (y, 2.0 * y), strict=True):
                data = gnn.data.GraphData(papers.graph, papers.x, labels)
                model = gnn.models.for_data(data, seed=seed)
                gnn.fit(model, data, split=split, seed=seed, progress=False)
                predicted = gnn.predict(model, data)[split[2], -1]
                scores[kind].append(roc_auc_score(y[split[2]], predicted))
        print(name, *(f"as {kind} {percent(found)}" for kind, found in scores.items()), flush=True)


def gin() -> None:
    """Ten folds. Each is tested with the epoch that did best on the next one."""
    for name in ("mutag", "proteins"):
        graphs = gnn.data.load(name)
        folds = [
            rows
            for _, rows in StratifiedKFold(10, shuffle=True, random_state=0).split(
                graphs.y, graphs.y
            )
        ]
        for who, library in {"graphnn": gnn.models, "pyg": pyg}.items():
            scores, taken = [], 0.0
            for fold in range(10):
                test, val, *rest = map(torch.from_numpy, folds[fold:] + folds[:fold])
                torch.manual_seed(fold)
                model = GraphClassifier(library, graphs.num_features)
                report = gnn.fit(
                    model,
                    graphs,
                    split=(torch.cat(rest), val, test),
                    seed=fold,
                    epochs=50,
                    batch_size=32,
                    progress=False,
                )
                scores.append(report.test["accuracy"])
                taken += report.seconds
            print(f"{name} {who}: {percent(scores)} in {taken:.0f} s", flush=True)


class GraphClassifier(torch.nn.Module):
    def __init__(self, library: object, features: int) -> None:
        super().__init__()
        self.gin, self.head = (
            library.GIN(features, 32, 3, norm="batch_norm"),
            torch.nn.Linear(32, 2),
        )

    def forward(self, x: torch.Tensor, graph: object, batch: torch.Tensor) -> torch.Tensor:
        return self.head(pyg.global_add_pool(self.gin(x, graph).relu(), batch))


def sampled() -> None:
    """GraphSAGE on the Facebook graph."""
    data = facebook()
    for fanouts in ((), (15, 10)):
        reports = []
        for seed in range(3):
            torch.manual_seed(seed)
            model = gnn.models.GraphSAGE(data.num_features, 64, 2, data.num_classes, dropout=0.5)
            reports.append(gnn.fit(model, data, seed=seed, fanouts=fanouts, progress=False))
        scores = [report.test["accuracy"] for report in reports]
        print(f"fanouts {fanouts}: {percent(scores)} in {reports[-1].seconds:.0f} s", flush=True)


if __name__ == "__main__":
    run_jobs(__doc__, nodes, rare, gin, sampled)
