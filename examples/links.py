"""Predict missing edges: a pair's score is the dot product of its nodes' embeddings.

    python examples/links.py cora
    python examples/links.py edges.csv

Held-out pairs leave the graph in both directions before training, and each batch also hides its
own pairs from the layers, so that the model never sees an edge that it is asked about.
"""

import argparse
import copy
from pathlib import Path

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

import graphnn as gnn


def scores(embeddings: Tensor, pairs: Tensor) -> Tensor:
    graph = gnn.Graph(pairs, len(embeddings))
    return gnn.map_edges(graph, gnn.messages.dot, src=embeddings, dst=embeddings)


def run(data: gnn.data.GraphData, epochs: int, seed: int) -> float:
    """The test ROC-AUC, against as many pairs that no edge joins."""
    torch.manual_seed(seed)
    whole = data.to_undirected().graph
    split = gnn.data.split_links(whole, seed=seed)
    val_negatives, test_negatives = split.negatives(seed)
    x = torch.randn(whole.num_nodes, 128) if data.x is None else data.x
    model = gnn.models.GCN(x.shape[1], 128, num_layers=2, out_channels=64)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    loader = gnn.data.LinkLoader(split.graph, split.train, [15, 10], batch_size=512, shuffle=True)

    def roc_auc(edges: Tensor, negatives: Tensor) -> float:
        pairs = torch.cat([edges, negatives], dim=1)
        is_edge = torch.arange(pairs.shape[1]) < edges.shape[1]
        return roc_auc_score(is_edge, scores(gnn.infer_by_layer(model, x, split.graph), pairs))

    best, best_state = 0.0, model.state_dict()
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            logits = scores(model(x[batch.nodes], batch.blocks), batch.pairs)
            binary_cross_entropy_with_logits(logits, batch.labels).backward()
            optimizer.step()
        if (score := roc_auc(split.val, val_negatives)) > best:
            best, best_state = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return roc_auc(split.test, test_negatives)


def main() -> None:
    parser = argparse.ArgumentParser(description="Predict missing edges.")
    parser.add_argument("data", nargs="?", default="cora", help="an edge list, or a data set")
    parser.add_argument("--nodes", help="a table of node features")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    try:
        is_file = Path(args.data).suffix
        data = gnn.data.read_graph(args.data, args.nodes) if is_file else gnn.data.load(args.data)
        print(f"test ROC-AUC {run(data, args.epochs, args.seed):.3f}")
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
