"""Classify the nodes of a citation graph, with a plain training loop.

    python examples/citation.py --dataset cora --model gcn

The GCN, GAT and GCNII recipes follow their papers. "consistent" is APPNP that also learns from the
nodes without labels. The test nodes are scored once, at the end.

For your own files there is the command: graphnn fit --help
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import cross_entropy, normalize

import graphnn as gnn

# Width, depth, dropout, theta and the graph layers' weight decay, from Chen et al. (2020).
GCNII_SETTINGS = {
    "cora": (64, 64, 0.6, 0.5, 0.01),
    "citeseer": (256, 32, 0.7, 0.6, 0.01),
    "pubmed": (256, 16, 0.5, 0.4, 5e-4),
}
# Width, dropout, steps and alpha, chosen on the validation nodes.
CONSISTENT_SETTINGS = {
    "cora": (64, 0.8, 10, 0.1),
    "citeseer": (64, 0.6, 4, 0.2),
    "pubmed": (32, 0.7, 6, 0.1),
}


@dataclass
class Recipe:
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer
    epochs: int
    patience: int
    consistency: float = 0.0


def make_recipe(
    name: str, dataset: str, features: int, classes: int, models: Any = gnn.models
) -> Recipe:
    if name == "gat":
        is_pubmed = dataset == "pubmed"
        model = models.GAT(
            features, 64, 2, classes, dropout=0.6, input_dropout=0.6, act="elu",
            heads=8, out_heads=8 if is_pubmed else 1,
        )  # fmt: skip
        rate, decay = (0.01, 1e-3) if is_pubmed else (0.005, 5e-4)
        return Recipe(
            model, torch.optim.Adam(model.parameters(), rate, weight_decay=decay), 1000, 100
        )
    if name == "gcnii":
        width, depth, dropout, theta, decay = GCNII_SETTINGS[dataset]
        model = models.GCNII(features, width, depth, classes, dropout, theta=theta)
        groups = [
            {"params": model.convs.parameters(), "weight_decay": decay},
            {"params": [*model.embed.parameters(), *model.head.parameters()], "weight_decay": 5e-4},
        ]
        return Recipe(model, torch.optim.Adam(groups, 0.01), 1500, 100)
    if name == "consistent":
        width, dropout, steps, alpha = CONSISTENT_SETTINGS[dataset]
        model = models.APPNP(features, width, 2, classes, dropout, K=steps, alpha=alpha)
        optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
        return Recipe(model, optimizer, 500, 100, consistency=1.0)
    stack = models.GCN if name == "gcn" else models.GraphSAGE
    model = stack(features, 16, 2, classes, dropout=0.5, input_dropout=0.5)
    first, second = (conv.parameters() for conv in model.convs)
    groups = [{"params": first, "weight_decay": 5e-4}, {"params": second}]
    return Recipe(model, torch.optim.Adam(groups, 0.01), 200, 200)


def training_loss(
    predict: Callable[[], torch.Tensor], data: gnn.data.GraphData, consistency: float
) -> torch.Tensor:
    """With `consistency`, two passes with different dropout are also pulled towards their
    sharpened mean, at every node (Feng et al., 2020)."""
    passes = [predict() for _ in range(2 if consistency else 1)]
    loss = sum(cross_entropy(out[data.train_mask], data.y[data.train_mask]) for out in passes)
    if not consistency:
        return loss
    guesses = torch.stack([out.T for out in passes]).softmax(1)
    sharpened = normalize(guesses.detach().mean(0) ** 2, p=1, dim=0)
    return (loss + consistency * (guesses - sharpened).square().sum((0, 1)).mean()) / 2


def train(recipe: Recipe, predict: Callable[[], torch.Tensor], data: gnn.data.GraphData) -> float:
    """Keep the weights with the least validation loss, and return their test accuracy."""
    model, best_loss, best_epoch, best_state = recipe.model, float("inf"), 0, None
    for epoch in range(recipe.epochs):
        model.train()
        recipe.optimizer.zero_grad()
        training_loss(predict, data, recipe.consistency).backward()
        recipe.optimizer.step()
        model.eval()
        with torch.no_grad():
            loss = float(cross_entropy(predict()[data.val_mask], data.y[data.val_mask]))
        if loss < best_loss:
            best_loss, best_epoch, best_state = loss, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= recipe.patience:
            break
    model.load_state_dict(best_state)
    with torch.no_grad():
        return float((predict().argmax(1) == data.y)[data.test_mask].float().mean())


def run(data: gnn.data.GraphData, dataset: str, model: str, seed: int) -> float:
    torch.manual_seed(seed)
    x = gnn.SparseFeatures.from_tensor(normalize(data.x, p=1, dim=1))
    recipe = make_recipe(model, dataset, data.num_features, data.num_classes)
    recipe.model.to(data.graph.device)
    return train(recipe, lambda: recipe.model(x, data.graph), data)


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify the nodes of a citation graph.")
    models = ["gcn", "gat", "sage", "gcnii", "consistent"]
    parser.add_argument("--dataset", type=str.lower, default="cora", choices=list(GCNII_SETTINGS))
    parser.add_argument("--model", type=str.lower, default="gcn", choices=models)
    parser.add_argument("--root", help="the data's folder (default: $GRAPHNN_DATA or the cache)")
    parser.add_argument("--seeds", type=int, default=1, help="how many runs to average")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    try:
        data = gnn.data.load(args.dataset, args.root).to(args.device)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    start = time.perf_counter()
    scores = [100 * run(data, args.dataset, args.model, seed) for seed in range(max(args.seeds, 1))]
    spread = f" (standard deviation {statistics.stdev(scores):.1f})" if len(scores) > 1 else ""
    print(
        f"{args.model} on {args.dataset}: test accuracy "
        f"{statistics.mean(scores):.1f}%{spread} in {time.perf_counter() - start:.1f} s"
    )


if __name__ == "__main__":
    main()
