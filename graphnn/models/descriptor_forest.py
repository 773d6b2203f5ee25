"""A random forest on RDKit's descriptors, kept as tensors so that it is saved like any model."""

import torch
from torch import Tensor
from torch.nn import Parameter

from graphnn.models.descriptor_network import OnDescriptors

_DEPTH = 20
_LEAST = 0.02  # added to each probability, since no tree may have seen the other answer


class DescriptorForest(OnDescriptors):
    """The mean of each tree's leaf, as a logit where it is a probability. `fit` grows the trees.

    Shapes: x [molecules, descriptors] -> [molecules, out_channels].
    """

    label = "a forest on descriptors"
    columns: Tensor
    branches: Tensor
    kinds: Tensor

    def __init__(self, out_channels: int = 1, num_trees: int = 100, num_leaves: int = 256) -> None:
        super().__init__()
        self.num_leaves, shape = num_leaves, (num_trees, 2 * num_leaves)
        self.values = Parameter(torch.zeros(*shape, out_channels), requires_grad=False)
        self.thresholds = Parameter(torch.zeros(shape), requires_grad=False)
        self.register_buffer("columns", torch.zeros(shape, dtype=torch.int16))
        self.register_buffer("branches", torch.zeros(*shape, 2, dtype=torch.int16))
        # For each output: 0 for a measurement, 1 for a yes or no, and 2 for one of several classes.
        self.register_buffer("kinds", torch.zeros(out_channels, dtype=torch.int8))

    @torch.no_grad()
    def grow(self, x: Tensor, y: Tensor, kinds: Tensor, seed: int) -> None:
        """From scaled measurements and flags `y` [molecules, out_channels], NaN where missing."""
        from sklearn.ensemble import RandomForestRegressor

        forest = RandomForestRegressor(
            len(self.values),
            max_depth=_DEPTH,
            max_features="sqrt",
            max_leaf_nodes=self.num_leaves,
            n_jobs=torch.get_num_threads(),
            random_state=seed % 2**32,
        )
        filled = y.where(~y.isnan(), y.nanmean(0).nan_to_num())
        forest.fit(x.float().numpy(), filled.squeeze(1).numpy())
        self.kinds.copy_(kinds)
        for at, tree in enumerate(each.tree_ for each in forest.estimators_):
            own = torch.arange(tree.node_count, device="cpu")
            children = torch.tensor([tree.children_left.tolist(), tree.children_right.tolist()]).T
            parts = {
                self.values: torch.tensor(tree.value[:, :, 0]),
                self.thresholds: torch.tensor(tree.threshold),
                self.columns: torch.tensor(tree.feature).clamp(min=0),
                self.branches: children.where(children >= 0, own[:, None]),  # a leaf is its own
            }
            for stored, values in parts.items():
                stored[at, : tree.node_count] = values

    def forward(self, x: Tensor) -> Tensor:
        trees = torch.arange(len(self.values), device=x.device)
        nodes = trees.new_zeros(len(x), len(trees))
        for _ in range(_DEPTH):
            is_right = (
                x.gather(1, self.columns[trees, nodes].long()) > self.thresholds[trees, nodes]
            )
            nodes = self.branches[trees, nodes, is_right.long()].long()
        mean = self.values[trees, nodes].mean(1)
        yes, no = (mean + _LEAST).log(), (1 - mean + _LEAST).log()
        return mean.where(self.kinds == 0, yes - no.where(self.kinds == 1, 0))
