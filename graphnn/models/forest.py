"""The deep neural decision forest of Kontschieder et al. (2015)."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.structured import shared
from graphnn.models.base import Model
from graphnn.nn import Linear
from graphnn.ops import messages, propagate, sweep
from graphnn.runtime.evaluation import keeping_modes

MAX_DEPTH = 20


def _descend(level: Graph, reach: Tensor, gate: Tensor) -> Tensor:
    return propagate(level, messages.copy, src=reach) * gate


class DecisionForest(Model):
    """P(y | x) = mean over trees of sum over leaves l of mu_l(x) pi_l[y]

    mu is the probability of reaching a node: its parent's, times d = sigmoid(f(x)) for a left
    child and 1 - d for a right one. Each split has its own linear f of `features(x)`.

    The leaf distributions pi are not parameters. Alternate `update_leaves` with an epoch of
    gradient descent on `loss`, in that order: equal leaves give the splits no gradient.

    Shapes: x, which `features` turns into [B, in_features] -> log-probabilities [B, num_classes].
    """

    leaves: Tensor

    def __init__(
        self, in_features: int, num_classes: int, num_trees: int = 5, depth: int = 4,
        features: Callable[[Any], Tensor] | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if not 1 <= depth <= MAX_DEPTH:
            raise ValueError(f"depth must be from 1 to {MAX_DEPTH}, not {depth}")
        self.num_trees, self.depth = num_trees, depth
        self.features = torch.nn.Identity() if features is None else features
        self.splits = Linear(in_features, (2**depth - 1) * num_trees)
        self.register_buffer(
            "leaves", torch.full((num_trees, 2**depth, num_classes), 1 / num_classes)
        )

    def routes(self, x: Any) -> Tensor:
        """mu at the leaves: [trees, B, leaves]."""
        f = self.splits(self.features(x))
        if f.dim() != 2:
            raise ValueError(f"the features must have shape [B, in_features], not {f.dim()} axes")
        f = f.unflatten(1, (-1, self.num_trees)).permute(1, 2, 0)
        root = f.new_ones(1, *f.shape[1:])
        gates = torch.cat([root, torch.stack([f, -f], 1).flatten(0, 1).sigmoid()])
        reach = sweep(shared.binary_tree(self.depth, f.device), _descend, gates, root)
        return reach[f.shape[0] :].permute(1, 2, 0)

    def forward(self, x: Any) -> Tensor:
        return _log((self.routes(x) @ self.leaves).mean(0))

    def loss(self, x: Any, labels: Tensor) -> Tensor:
        """The mean over the trees of each one's own negative log-likelihood."""
        by_tree = _log(self.routes(x) @ self.leaves).permute(1, 2, 0)
        return torch.nn.functional.nll_loss(by_tree, labels.unsqueeze(1).expand(-1, self.num_trees))

    @torch.no_grad()
    def update_leaves(self, batches: Iterable[tuple[Any, Tensor]], iterations: int = 20) -> None:
        """pi_l[y] is set in proportion to the sum over samples of y of pi_l[y] mu_l / P(y | x)

        It starts from equal leaves, and uses each tree's own P.
        No iteration raises the loss on `batches` of (x, labels). Their routes are held in memory.
        """
        with keeping_modes(self):
            seen = [(self.eval().routes(x), labels) for x, labels in batches]
        if not seen:
            raise ValueError("update_leaves needs at least one batch")
        count = self.leaves.shape[2]
        leaves = torch.full_like(self.leaves, 1 / count)
        for _ in range(iterations):
            share = torch.zeros_like(leaves)
            for mu, labels in seen:
                is_label = torch.nn.functional.one_hot(labels, count)
                share += mu.mT @ (is_label / (mu @ leaves).clamp(min=1e-20))
            # A leaf that nothing reaches stays uniform, and no class becomes impossible.
            leaves = torch.nn.functional.normalize(leaves * share + 1e-12, p=1, dim=2, eps=0)
        self.leaves = leaves


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()
