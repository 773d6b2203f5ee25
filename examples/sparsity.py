"""Plots an MLP's test error against the share of its edges that are pruned, over several seeds.

Each round prunes the last round's model further and trains it again. A control gets the same extra
training and no pruning, so that a gain from training longer is not taken for one from sparsity.
"""

import argparse
import copy
from pathlib import Path

import torch
from handwriting import Part, error, read, train
from matplotlib.figure import Figure
from scipy.stats import ttest_rel
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import graphnn as gnn

SPARSITIES = [0.0, 0.5, 0.75, 0.9, 0.95, 0.98, 0.99, 0.995]
PENALTY = 1e-5


def fit(model: nn.Module, part: Part, epochs: int) -> None:
    def loss(x: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(model(x), y) + PENALTY * gnn.l1_penalty(model)

    train(model, loss, part, epochs)


def errors(parts: list[Part], epochs: int, seed: int) -> Tensor:
    """[sparsities, (pruned, control), (validation, test)], in percent."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), gnn.models.MLP([parts[0].images[0].numel(), 300, 100, 10]))
    fit(model, parts[0], 3 * epochs)
    control, removed, found = copy.deepcopy(model), 0.0, []
    for sparsity in SPARSITIES:
        if sparsity:
            model = gnn.prune(model, (sparsity - removed) / (1 - removed), scope="global")
            removed = sparsity
            fit(model, parts[0], epochs), fit(control, parts[0], epochs)
        found.append([[error(net, part) for part in parts[1:]] for net in (model, control)])
    return 100 * torch.tensor(found)


def plot(test: Tensor, file: Path) -> None:
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes, names = figure.subplots(), [f"{sparsity:.1%}" for sparsity in SPARSITIES]
    for runs, label in zip(test.unbind(2), ("pruned", "not pruned, trained as long"), strict=True):
        axes.errorbar(names, runs.mean(0), runs.std(0), marker="o", capsize=3, label=label)
    axes.set(xlabel="edges removed", ylabel="test error (%)")
    axes.set_title(f"Mean and standard deviation over {len(test)} seeds")
    axes.legend()
    figure.savefig(file, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="a folder with MNIST's t10k files")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=5, help="after each round of pruning")
    parser.add_argument("--plot", type=Path, default=Path("sparsity.png"))
    args = parser.parse_args()
    parts = read(args.mnist)
    runs = torch.stack([errors(parts, args.epochs, seed) for seed in range(args.seeds)])
    validation, test = runs.unbind(3)
    for sparsity, mean, spread in zip(SPARSITIES, test.mean(0), test.std(0), strict=True):
        print(f"{sparsity:6.1%} removed: {mean[0]:.2f} +- {spread[0]:.2f}; control {mean[1]:.2f}")
    best = int(validation[:, 1:, 0].mean(0).argmin()) + 1
    print(f"Validation prefers {SPARSITIES[best]:.1%} among the pruned models. Its test error is")
    for name, other in (("the first model", test[:, 0, 0]), ("the control", test[:, best, 1])):
        gap, chance = (test[:, best, 0] - other).mean(), ttest_rel(test[:, best, 0], other).pvalue
        print(f"  {gap:+.2f} points against {name} (paired t-test over seeds, p = {chance:.2f})")
    plot(test, args.plot)
