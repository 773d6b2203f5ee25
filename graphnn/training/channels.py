"""Removes whole neurons and channels. Torch-Pruning finds the layers that each one touches."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd
from torch.utils._pytree import tree_leaves

from graphnn.interop.lifting import lift
from graphnn.nn.classic.on_edges import WeightsOnEdges
from graphnn.nn.graph.base import GraphLayer
from graphnn.ops import backend
from graphnn.runtime.evaluation import keeping_modes
from graphnn.training.channel_groups import (
    Parts,
    has_computed_groups,
    run_length,
    ungrouped,
    without_uneven,
)
from graphnn.training.pruning import check_options, named

_FIXED_WIDTH = torch.nn.RNNBase, torch.nn.MultiheadAttention, torch.nn.Embedding
_SHUFFLES = "ChannelShuffle", "PixelShuffle", "PixelUnshuffle"
_RESHAPES = "ViewBackward", "UnsafeViewBackward", "ReshapeAliasBackward"


def prune_channels[M: Module](
    model: M, amount: float, *example: Any, scope: str = "layer", skip: Iterable[str] | str = ()
) -> M:
    """A lifted copy of `model` without its weakest hidden neurons and channels.

    The layers before and after each one shrink with it, so the copy is dense and faster. A channel
    is ranked by the magnitude of all its weights. The inputs and outputs keep their widths, and so
    do recurrent, attention and embedding layers. The groups of a grouped layer lose equally many
    channels each, or none; channels that are shuffled between groups all stay.

    Args:
        amount: the share of the channels to remove, below 1.
        example: the arguments of one call, as plain tensors.
        scope, skip: as for `prune`; a skipped module keeps its output channels.
    """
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
        skipped = named(pruned, skip)
        try:
            _remove_weakest(pruned, example, amount, scope, skipped)
        except (TypeError, LookupError, RuntimeError) as error:
            raise ValueError(
                f"Torch-Pruning cannot follow the channels through this model ({error}), as when "
                "a concatenation is flattened or includes the input; use prune() instead"
            ) from error
        try:
            if _shapes(pruned, example) != shapes:
                raise RuntimeError("the shape of its output changed")
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"the model does not run with fewer channels ({error}); "
                "name the layers that need their width in skip="
            ) from error
    return pruned


def _remove_weakest(
    model: Module, example: tuple[Any, ...], amount: float, scope: str, skipped: set[Module]
) -> None:
    import torch_pruning

    with ungrouped(model) as parts:
        graph, groups = _prunable_groups(model, example, skipped)
        scores = [torch_pruning.importance.GroupMagnitudeImportance()(group) for group in groups]
        shares = _shares(scores, amount, scope)
        cuts = [
            _cut(graph, group, weakest)
            for group, score, share in zip(groups, scores, shares, strict=True)
            if (weakest := _weakest(score, share, run_length(graph, group, parts)))
        ]
        cuts = without_uneven(graph, cuts, parts)
        if not cuts:
            _refuse_if_groups_prevent(model, groups, scores, shares, parts)
        for cut in cuts:  # made anew, since each one moves the channels of a concatenation
            _cut(graph, cut, cut[0].idxs).prune()


def _prunable_groups(
    model: Module, example: tuple[Any, ...], skipped: set[Module]
) -> tuple[Any, list[Any]]:
    """The graph of dependencies, and the sets of layers that share hidden channels."""
    import torch_pruning

    inputs: list[Any] = []

    def run(model: Module, example: tuple[Any, ...]) -> list[Tensor]:
        inputs[:] = [_tracked(x) for x in example]
        return [out.clone() for out in _tensors(model(*inputs)) if out.requires_grad]

    graph = torch_pruning.DependencyGraph().build_dependency(
        model, example, forward_fn=run, verbose=False
    )
    fixed = skipped | {m for m in model.modules() if isinstance(m, _FIXED_WIDTH)}
    ends = {x.grad_fn for x in _tensors(inputs)} - {None}
    groups = [
        group
        for group in graph.get_all_groups(root_module_types=(_ConvNd, torch.nn.Linear))
        if not any(_is_fixed(graph, step, fixed, ends) for step, _ in group)
        and not _is_shuffled(group)
    ]
    if not groups:
        raise ValueError("the model has no hidden neurons or channels that can be pruned")
    return graph, groups


def _cut(graph: Any, group: Any, channels: list[int]) -> Any:
    root = group[0].dep
    return graph.get_pruning_group(root.target.module, root.handler, channels)


def _refuse_if_groups_prevent(
    model: Module, groups: list[Any], scores: list[Tensor], shares: list[float], parts: Parts
) -> None:
    in_the_way = {
        step.target.module
        for group, score, share in zip(groups, scores, shares, strict=True)
        if _weakest(score, share, len(score))
        for step, _ in group
    }
    for name, layer in model.named_modules():
        if layer in in_the_way and layer in parts:
            raise ValueError(
                f"no channel can go: each of the {parts[layer]} groups of {name} must lose equally "
                "many and keep one, which this amount= does not allow"
            )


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
    if isinstance(node.module, _FIXED_WIDTH) or has_computed_groups(node.module):
        return True
    if node.grad_fn in inputs:
        return True
    return graph.is_out_channel_pruning_fn(step.handler) and (
        node.module in fixed or not node.outputs
    )


def _is_shuffled(group: Any) -> bool:
    """Whether a convolution's channels change their order, which Torch-Pruning does not see."""
    is_convolution = isinstance(group[0].dep.target.module, _ConvNd)
    return is_convolution and any(_moves_channels(step.target.grad_fn) for step, _ in group)


def _moves_channels(step: Any) -> bool:
    if step.name().startswith(_SHUFFLES):
        return True
    if not step.name().startswith(_RESHAPES):
        return False
    # A shuffle by hand begins by splitting [B, C, H, W] into [B, groups, C / groups, H, W].
    before, after = tuple(step._saved_self_sym_sizes), tuple(step._input_metadata[0].shape)
    if len(before) < 3 or len(after) != len(before) + 1:
        return False
    return (after[0], *after[3:]) == (before[0], *before[2:]) and 1 not in after[1:3]


def _shares(scores: list[Tensor], amount: float, scope: str) -> list[float]:
    """The share of its channels that each set of layers should lose."""
    if scope == "layer":
        return [amount] * len(scores)
    joined = torch.cat(scores).sort().values
    bound = joined[min(round(amount * len(joined)), len(joined) - 1)]
    return [float((score < bound).float().mean()) for score in scores]


def _weakest(score: Tensor, share: float, run: int) -> list[int]:
    """That share of each `run` of channels, but never all."""
    ranks = score.view(-1, run).argsort(stable=True)
    count = min(round(share * run), run - 1)
    first = torch.arange(0, len(score), run, device=score.device).unsqueeze(1)
    return (ranks[:, :count] + first).flatten().tolist()
