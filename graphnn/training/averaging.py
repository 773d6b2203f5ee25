"""A moving average of a model's weights, which has less of the noise of its last few steps."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn import Module

from graphnn.training.checkpoints import State


def copied(model: Module) -> State:
    return {name: values.clone() for name, values in model.state_dict().items()}


class Average:
    """Over about `steps` steps. With 0, it is the model's latest weights."""

    def __init__(self, model: Module, steps: float) -> None:
        self.model, self.steps = model, steps
        state = model.state_dict() if steps else {}
        self._live = {name: values for name, values in state.items() if values.is_floating_point()}
        self.state = {name: values.clone() for name, values in self._live.items()}

    def update(self, step: int) -> None:
        if self.steps:
            share = 1 / (1 + min(self.steps, step / 4))  # more at first, to forget the start
            torch._foreach_lerp_([self.state[n] for n in self._live], [*self._live.values()], share)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        latest = {name: values.clone() for name, values in self._live.items()}
        self._load(self.state)
        yield
        self._load(latest)

    def _load(self, state: State) -> None:
        for name, values in self._live.items():
            values.copy_(state[name])
