"""Test accuracy on the citation graphs, mean of ten seeds; with --pyg, of PyG's layers."""

import argparse
import statistics

import torch
from torch.nn.functional import normalize

import graphnn as gnn
from benchmarks.tasks import PYG_MODELS
from examples.citation import make_recipe, run, train


def run_pyg(data: gnn.data.GraphData, dataset: str, model: str, seed: int) -> float:
    torch.manual_seed(seed)
    x = normalize(data.x, p=1, dim=1).to_sparse_csr()
    recipe = make_recipe(model, dataset, data.num_features, data.num_classes, PYG_MODELS)
    return train(recipe, lambda: recipe.model(x, data.graph.edge_index), data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["gcn", "gat", "sage"])
    parser.add_argument("--datasets", nargs="+", default=["cora", "citeseer", "pubmed"])
    parser.add_argument("--pyg", action="store_true")
    args = parser.parse_args()
    for model in args.models:
        for dataset in args.datasets:
            data = gnn.data.load(dataset)
            scores = [
                100 * (run_pyg if args.pyg else run)(data, dataset, model, seed)
                for seed in range(10)
            ]
            print(
                f"{model} {dataset}: {statistics.mean(scores):.1f} +- "
                f"{statistics.stdev(scores):.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
