"""Removes whole neurons and channels. Torch-Pruning finds the layers that each one touches."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd
from torch.utils._pytree import tree_leaves

from graphnn.interop.lifting import M, lift
from graphnn.nn.base import GraphLayer
from graphnn.nn.on_edges import WeightsOnEdges
from graphnn.ops import backend
from graphnn.runtime.modes import keeping_modes
from graphnn.training.pruning import check_options, named

_FIXED_WIDTH = torch.nn.RNNBase, torch.nn.MultiheadAttention, torch.nn.Embedding


def prune_channels(
    model: M, amount: float, *example: Any, scope: str = "layer", skip: Iterable[str] | str = ()
) -> M:
    """A lifted copy of `model` without its weakest hidden neurons and channels.

    The layers before and after each one shrink with it, so the copy is dense and faster. A channel
    is ranked by the magnitude of all its weights. The inputs and outputs keep their widths, and so
    do recurrent, attention and embedding layers.

    Args:
        amount: the share of the channels to remove, below 1.
        example: the arguments of one call, as plain tensors.
        scope, skip: as for `prune`; a skipped module keeps its output channels.
    """
    import torch_pruning

    check_options(amount, scope)
    if amount == 1 or not example:
        raise ValueError("prune_channels needs an amount below 1, and then an example input")
    pruned = lift(model)
    for name, module in pruned.named_modules():
        if isinstance(module, WeightsOnEdges | GraphLayer):
            raise ValueError(
                f"{name or 'the model'} is a {type(module).__name__}, whose channels cannot be "
                "pruned; densify a pruned model first"
            )
    with _traceable(pruned):
        shapes = _shapes(pruned, example)
        inputs: list[Any] = []

        def run(model: Module, example: tuple[Any, ...]) -> list[Tensor]:
            inputs[:] = [_tracked(x) for x in example]
            return [out.clone() for out in _tensors(model(*inputs)) if out.requires_grad]

        graph = torch_pruning.DependencyGraph().build_dependency(
            pruned, example, forward_fn=run, verbose=False
        )
        fixed = named(pruned, skip) | {m for m in pruned.modules() if isinstance(m, _FIXED_WIDTH)}
        ends = {x.grad_fn for x in _tensors(inputs)} - {None}
        groups = [
            group
            for group in graph.get_all_groups(root_module_types=(_ConvNd, torch.nn.Linear))
            if not any(_is_fixed(graph, step, fixed, ends) for step, _ in group)
        ]
        if not groups:
            raise ValueError("the model has no hidden neurons or channels that can be pruned")
        scores = [torch_pruning.importance.GroupMagnitudeImportance()(group) for group in groups]
        for group, weakest in zip(groups, _weakest(groups, scores, amount, scope), strict=True):
            root = group[0].dep
            graph.get_pruning_group(root.target.module, root.handler, weakest).prune()
        try:
            if _shapes(pruned, example) != shapes:
                raise RuntimeError("the shape of its output changed")
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"the model does not run with fewer channels ({error}); "
                "name the layers that need their width in skip="
            ) from error
    return pruned


@contextmanager
def _traceable(model: Module) -> Iterator[None]:
    """Every branch runs, including those for training, and every layer leaves a gradient."""
    frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
    model.requires_grad_()
    modules = [*model.modules()]
    with keeping_modes(model), torch.random.fork_rng([]), torch.enable_grad(), backend("auto"):
        for module in modules:
            module.train = _keeps_mode  # type: ignore[method-assign]
            module.training = not isinstance(module, _NormBase)
        yield
    for module in modules:
        del module.train
    for name in frozen:
        model.get_parameter(name).requires_grad_(False)


def _keeps_mode(mode: bool = True) -> Any:
    """Stands in for `train`, since the library switches to evaluation before it traces."""


def _tensors(values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _tracked(x: Any) -> Any:
    is_float = isinstance(x, Tensor) and x.is_floating_point()
    return x.detach().requires_grad_().clone() if is_float else x


@torch.no_grad()
def _shapes(model: Module, example: tuple[Any, ...]) -> list[torch.Size]:
    return [out.shape for out in _tensors(model(*map(_tracked, example)))]


def _is_fixed(graph: Any, step: Any, fixed: set[Module], inputs: set[Any]) -> bool:
    node = step.target
    if isinstance(node.module, _FIXED_WIDTH) or node.grad_fn in inputs:
        return True
    return graph.is_out_channel_pruning_fn(step.handler) and (
        node.module in fixed or not node.outputs
    )


def _weakest(groups: list[Any], scores: list[Tensor], amount: float, scope: str) -> list[list[int]]:
    """The channels to remove from each group: as many from each part of a grouped layer."""
    joined = torch.cat(scores).sort().values
    bound = joined[min(round(amount * len(joined)), len(joined) - 1)]
    found: list[list[int]] = []
    for group, score in zip(groups, scores, strict=True):
        layers = [step.target.module for step, _ in group]
        parts = math.lcm(*(_parts(layer) for layer in layers))
        if len(score) % parts:
            found.append([])
            continue
        share = amount if scope == "layer" else float((score < bound).float().mean())
        ranks = score.view(parts, -1).argsort(stable=True)
        count = min(round(share * ranks.shape[1]), ranks.shape[1] - 1)
        first = torch.arange(parts, device=score.device).unsqueeze(1) * ranks.shape[1]
        found.append((ranks[:, :count] + first).flatten().tolist())
    return found


def _parts(layer: Any) -> int:
    if isinstance(layer, _ConvNd):
        return 1 if layer.groups == layer.out_channels else layer.groups
    return layer.num_groups if isinstance(layer, torch.nn.GroupNorm) else 1
