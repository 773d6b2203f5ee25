"""How well `attribute` and PyG's GNNExplainer find the marked bonds of Mutagenicity, on one model.

As in Luo et al. (2020), the score is ROC-AUC over the bonds of the mutagenic molecules that have
marked ones, here among the test rows. `$GRAPHNN_DATA` needs `mutagenicity`.
"""

import argparse
import os
import zipfile
from pathlib import Path

import numpy
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.functional import one_hot
from torch_geometric.explain import Explainer, GNNExplainer

import graphnn as gnn
from graphnn.graph.pairing import opposites

MUTAGENIC = 0


def mutagenicity() -> tuple[gnn.data.GraphSet, list[Tensor]]:
    """The molecules, and for each which of its edges are marked."""
    archive = zipfile.ZipFile(Path(os.environ["GRAPHNN_DATA"], "mutagenicity", "Mutagenicity.zip"))

    def read(name: str) -> Tensor:
        lines = archive.open(f"Mutagenicity_{name}.txt")
        return torch.from_numpy(numpy.loadtxt(lines, numpy.int64, delimiter=","))

    edges, owners = read("A").T - 1, read("graph_indicator") - 1
    graph = gnn.Batch(gnn.Graph(edges, len(owners)), owners.bincount())
    atoms, bonds = (one_hot(read(f"{kind}_labels")).bool() for kind in ("node", "edge"))
    marks = read("edge_gt").split(owners[edges[0]].bincount().tolist())
    return gnn.data.GraphSet(graph, atoms, read("graph_labels"), bonds), [*marks]


def by_pyg(model: torch.nn.Module, one: gnn.data.GraphData) -> Tensor:
    kind = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(), "phenomenon", kind, edge_mask_type="object")
    wanted = torch.tensor([MUTAGENIC])
    return explainer(one.x, one.graph.edge_index, target=wanted, edge_attr=one.edge_attr).edge_mask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--part", choices=["val", "test"], default="test")
    args = parser.parse_args()
    graphs, marks = mutagenicity()
    for seed in range(args.seeds):
        torch.manual_seed(seed)
        model = gnn.models.for_data(graphs, seed=seed)
        report = gnn.fit(model, graphs, seed=seed, progress=False)
        held_out = report.split[1 if args.part == "val" else 2].tolist()
        rows = [row for row in held_out if graphs.y[row] == MUTAGENIC and marks[row].any()]
        by_edge = {
            "attribute": [each.edges for each in gnn.attribute(model, graphs[rows], MUTAGENIC)],
            "GNNExplainer": [by_pyg(model, graphs[row]) for row in rows],
        }
        truth, others = torch.cat([marks[row] for row in rows]), opposites(graphs[rows].graph)
        accuracy = getattr(report, args.part)["accuracy"]
        print(f"seed {seed}: accuracy {accuracy:.3f}, {len(rows)} molecules")
        for who, parts in by_edge.items():
            edges = torch.cat(parts)
            bonds = edges + gnn.propagate(others, src=edges)
            print(f"  {who}: {roc_auc_score(truth, bonds):.3f}", flush=True)


if __name__ == "__main__":
    main()
