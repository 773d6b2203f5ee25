"""Predict missing edges, with the default model and with a GCN that embeds the nodes.

python examples/links.py cora
python examples/links.py edges.csv --nodes nodes.csv
"""

import argparse
from pathlib import Path

import torch

import graphnn as gnn


def main() -> None:
    parser = argparse.ArgumentParser(description="Predict missing edges.")
    parser.add_argument("data", nargs="?", default="cora", help="an edge list, or a data set")
    parser.add_argument("--nodes", help="a table of node features")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    try:
        source = args.data if Path(args.data).suffix else gnn.data.load(args.data)
        links = gnn.data.read_links(source, args.nodes)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    models = {"default": gnn.models.for_data(links, seed=args.seed)}
    if links.num_features and links.times is None:
        models["GCN"] = gnn.models.GCN(links.num_features, 128, num_layers=2, out_channels=64)
    for name, model in models.items():
        report = gnn.fit(model, links, epochs=args.epochs, seed=args.seed)
        print(f"{name}: test ROC-AUC {report.test['roc_auc']:.3f}")
    print(gnn.recommend(models["default"], links, k=3, sources=links.sources.ids[:2]))


if __name__ == "__main__":
    main()
