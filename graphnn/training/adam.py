"""torch's Adam, as a function. Its class would import the compiler, which takes over a second."""

import torch
from torch.nn import Module
from torch.optim.adam import adam

from graphnn.runtime.transfers import GPUS
from graphnn.training.checkpoints import State


class Adam:
    """`state` has each trained weight's two moments and its count of steps."""

    def __init__(self, model: Module, weight_decay: float, is_decoupled: bool) -> None:
        self.weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if not self.weights:
            raise ValueError("the model has no weights to train")
        self.weight_decay, self.is_decoupled = weight_decay, is_decoupled
        self.state: State = {}
        for name, weight in self.weights.items():
            self.state[f"mean/{name}"] = torch.zeros_like(weight)
            self.state[f"square/{name}"] = torch.zeros_like(weight)
            self.state[f"step/{name}"] = weight.new_zeros((), dtype=torch.float32)

    @torch.no_grad()
    def step(self, lr: float) -> None:
        """Use up the gradients."""
        used = {name: weight for name, weight in self.weights.items() if weight.grad is not None}
        means, squares, steps = (
            [self.state[f"{part}/{name}"] for name in used] for part in ("mean", "square", "step")
        )
        gradients = [weight.grad.to_dense() for weight in used.values()]  # type: ignore[union-attr]
        adam(
            [*used.values()], gradients, means, squares, [], steps,
            fused=all(weight.is_cpu or weight.device.type in GPUS for weight in used.values()),
            amsgrad=False, beta1=0.9, beta2=0.999, eps=1e-8, maximize=False, lr=lr,
            weight_decay=self.weight_decay, decoupled_weight_decay=self.is_decoupled,
        )  # fmt: skip
        for weight in used.values():
            weight.grad = None
