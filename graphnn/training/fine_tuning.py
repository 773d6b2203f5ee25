"""A fitted model learns other targets."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch.nn import Module

from graphnn.data.coercion import as_data
from graphnn.data.conforming import conformed
from graphnn.data.task import Data, Task, task_of
from graphnn.models.base import Model
from graphnn.models.committees import Committee
from graphnn.models.descriptor_forest import DescriptorForest
from graphnn.models.node_network import IdNetwork
from graphnn.nn.graph.projection import Projection
from graphnn.runtime.signatures import signature
from graphnn.training.fitting import fit
from graphnn.training.heads import head_of
from graphnn.training.report import Report
from graphnn.training.saving import load


def fine_tune(model: Any, data: Any, *, seed: int = 0, **options: Any) -> tuple[Module, Report]:
    """A new model for the targets of `data`, and its report.

    All but its last layer start as `model`, and it reads its inputs as that does. Rows that `model`
    has learned from give no score.

    Args:
        model: a fitted model, which stays as it is, or the path of a saved one.
        options: those of `fit`.
    """
    earlier = model if isinstance(model, Module) else load(model)
    task, data = task_of(earlier), as_data(data)
    new = Task.of(data)
    if new.level != task.level:
        raise ValueError(f"the model has learned labels of {task.level}s, not of {new.level}s")
    if task.ranks or new.ranks:  # links as such have the one output
        tuned = deepcopy(earlier)
        return tuned, fit(tuned, data, seed=seed, **options)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        tuned = _with_new_head(earlier, task, conformed(data, task), new.num_outputs)
    tuned.fitted_task = replace(  # type: ignore[assignment]
        task, target_names=[], class_names=None, is_binary=[], mean=[], scale=[], calibration=None
    )
    return tuned, fit(tuned, data, seed=seed, **options)


def _with_new_head(model: Module, task: Task, data: Data, outputs: int) -> Module:
    if isinstance(model, Committee):
        members = [_with_new_head(member, task, data, outputs) for member in model.members]
        return type(model)(members, **model.arguments[1]).to(next(model.parameters()))
    if isinstance(model, DescriptorForest):  # it is grown anew
        return DescriptorForest(outputs, len(model.values), model.num_leaves)
    head = model.head if isinstance(model, IdNetwork) else head_of(model, task, data)
    name = next((name for name, part in model.named_modules() if part is head), None)
    if name is not None and isinstance(model, Model):
        arguments = signature(type(model).__init__).bind(
            model, *model.arguments[0], **model.arguments[1]
        )
        if "out_channels" in arguments.signature.parameters:
            return _rebuilt(model, name, arguments, outputs)
    if not (name and isinstance(head, torch.nn.Linear | Projection)):
        raise ValueError(
            f"fine_tune cannot resize the last layer of a {type(model).__name__}; "
            "give the model a new one yourself, and call fit"
        )
    copy = deepcopy(model)
    linear = torch.nn.Linear(head.weight.shape[1], outputs, head.bias is not None)
    copy.set_submodule(name, linear.to(head.weight))
    return copy


def _rebuilt(model: Module, head: str, arguments: Any, outputs: int) -> Module:
    """From its arguments, so that `load` can build it too."""
    arguments.arguments["out_channels"] = outputs
    new = type(model)(*arguments.args[1:], **arguments.kwargs).to(next(model.parameters()))
    fresh = {name: x for name, x in new.state_dict().items() if name.startswith(f"{head}.")}
    new.load_state_dict(model.state_dict() | fresh)
    return new
