"""Changes that are made to whole models."""

from graphnn.training.channels import prune_channels
from graphnn.training.pruning import densify, l1_penalty, prune

__all__ = ["densify", "l1_penalty", "prune", "prune_channels"]
