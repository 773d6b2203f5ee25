"""Chooses the feed and the recipe that suit a model and its data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn import Module

from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.molecules import Molecules
from graphnn.data.task import Data, Task
from graphnn.models.descriptor_network import DescriptorNetwork
from graphnn.models.node_network import NodeNetwork
from graphnn.runtime.memory import total_memory
from graphnn.training.calling import Caller, is_graph_layer
from graphnn.training.feeds import Feed, SampledGraph, SmallGraphs, WholeGraph
from graphnn.training.loop import Recipe

RECIPES: dict[type[Feed], Recipe] = {
    SmallGraphs: Recipe(50, 64, 3e-3, 0.01, 15, is_annealed=True, averaged_epochs=3),
    WholeGraph: Recipe(500, 1, 0.01, 5e-4, 50, is_annealed=False),
    SampledGraph: Recipe(30, 1024, 0.01, 0.01, 10, is_annealed=True),
}
_FANOUTS = (15, 10, 5)
_FEWEST_STEPS = 300
_MEMORY_SHARE = 0.25
_COPIES_PER_LAYER, _BYTES_PER_EDGE = 4, 32


def feed_for(
    model: Module, task: Task, data: Data, fanouts: Sequence[int] | None = None,
    prefers_samples: bool = False,
) -> Feed:  # fmt: skip
    """With `fanouts`, a graph is sampled; with `()` never; by default if it is too large."""
    if isinstance(model, DescriptorNetwork):
        if not isinstance(data, Molecules):
            raise ValueError("this model needs descriptors, and so takes SMILES and not graphs")
        data = data.described()
        task = replace(task, num_features=data.num_features, pools=False)
    caller = Caller(model, task)
    if isinstance(data, GraphSet):
        if fanouts:
            raise ValueError("fanouts are for sampling one large graph, not for a set of graphs")
        return SmallGraphs(caller, data)
    takes_blocks, depth = getattr(model, "takes_blocks", False), _depth(model)
    if fanouts is None and ((prefers_samples and takes_blocks) or is_too_large(caller, data)):
        fanouts = [*_FANOUTS, *[2] * depth][:depth]
    if not fanouts:
        return WholeGraph(caller, data)
    if not getattr(model, "uses_edges", caller.takes_graph or caller.takes_data):
        fanouts = [0]
    return SampledGraph(caller, data, fanouts)


def recipe_for(feed: Feed, rows: int, **given: Any) -> Recipe:
    """The default recipe, changed by the settings that are not None."""
    model = feed.caller.model
    is_for_feed = isinstance(model, NodeNetwork) and isinstance(feed, WholeGraph)
    has_own = is_for_feed or isinstance(model, DescriptorNetwork)
    own: dict[str, Any] = vars(model)["recipe"] if has_own else {}
    given = {name: value for name, value in given.items() if value is not None}
    if "epochs" in given:
        given["rounds"] = 1
    recipe = replace(RECIPES[type(feed)], **own | given)
    if "epochs" not in own | given:  # small data needs more epochs to make as many steps
        epochs = max(recipe.epochs, _FEWEST_STEPS // feed.count_steps(rows, recipe.batch_size))
        patience = given.get("patience") or recipe.patience * epochs // recipe.epochs
        recipe = replace(recipe, epochs=epochs, patience=patience)
    return recipe


def is_too_large(caller: Caller, data: GraphData) -> bool:
    """Whether a full batch would take over a quarter of the device's memory, at a guess."""
    weights = [p for p in caller.model.parameters() if not torch.nn.parameter.is_lazy(p)]
    numbers = data.num_features + _COPIES_PER_LAYER * sum(len(p) for p in weights if p.dim() > 1)
    needed = (
        data.graph.num_dst * numbers * caller.dtype.itemsize
        + data.graph.num_edges * _BYTES_PER_EDGE
    )
    return needed > _MEMORY_SHARE * total_memory(caller.device)


def _depth(model: Module) -> int:
    layers = sum(map(is_graph_layer, model.modules()))
    return model.num_layers if getattr(model, "takes_blocks", False) else max(layers, 1)  # type: ignore[return-value]
