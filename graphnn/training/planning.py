"""Chooses the feed and the recipe that suit a model and its data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn import Module

from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.linking.links import Links
from graphnn.data.molecules import Molecules
from graphnn.data.questions import Questions
from graphnn.data.task import Data, Task
from graphnn.data.typed.table_task import TableTask
from graphnn.models.descriptor_network import DescriptorNetwork, OnDescriptors
from graphnn.models.link_network import LinkNetwork
from graphnn.models.node_network import NodeNetwork
from graphnn.models.typed_network import TypedNetwork
from graphnn.runtime.memory import total_memory
from graphnn.training.calling import Caller, is_graph_layer
from graphnn.training.feeds import Feed, SampledGraph, SmallGraphs, WholeGraph
from graphnn.training.link_feeds import DotCaller, NodeEmbeddings, PairCaller, PairEvidence
from graphnn.training.loop import Recipe
from graphnn.training.typed_feeds import (
    SampledTables,
    SampledTypedGraph,
    TypedCaller,
    WholeTypedGraph,
)

RECIPES: dict[type[Feed], Recipe] = {
    SmallGraphs: Recipe(50, 64, 3e-3, 0.01, 15, is_annealed=True, averaged_epochs=3),
    WholeGraph: Recipe(500, 1, 0.01, 5e-4, 50, is_annealed=False),
    SampledGraph: Recipe(30, 1024, 0.01, 0.01, 10, is_annealed=True),
    WholeTypedGraph: Recipe(300, 1, 0.01, 5e-4, 50, is_annealed=False),
    SampledTypedGraph: Recipe(30, 512, 5e-3, 0.01, 10, is_annealed=True),
    SampledTables: Recipe(8, 128, 5e-3, 0.1, 3, is_annealed=True, averaged_epochs=1),
    PairEvidence: Recipe(5, 128, 0.01, 0.01, 5, is_annealed=True),
    NodeEmbeddings: Recipe(50, 1, 0.005, 0.0, 10, is_annealed=False),
}
_FANOUTS, _TYPED_FANOUTS = (15, 10, 5), (32, 8)
_WHOLE_TYPED_BYTES = 4_096  # for each node and edge, at a guess
_FEWEST_STEPS = 300
_MEMORY_SHARE = 0.25
_COPIES_PER_LAYER, _BYTES_PER_EDGE = 4, 32


def feed_for(
    model: Module, task: Task, data: Data, fanouts: Sequence[int] | None = None,
    prefers_samples: bool = False,
) -> Feed:  # fmt: skip
    """With `fanouts`, a graph is sampled; with `()` never; by default if it is too large."""
    if isinstance(model, OnDescriptors):
        if not isinstance(data, Molecules):
            raise ValueError("this model needs descriptors, and so takes SMILES and not graphs")
        data = data.described()
        task = replace(task, num_features=data.num_features, pools=False)
    if isinstance(data, Links):
        if fanouts:
            raise ValueError("links are not sampled, and so take no fanouts")
        if isinstance(getattr(model, "_orig_mod", model), LinkNetwork):
            return PairEvidence(PairCaller(model, task), data)
        return NodeEmbeddings(DotCaller(model, task), data)
    if isinstance(data, Questions):
        return _typed_feed(TypedCaller(model, task, data.kind), data, fanouts)  # type: ignore[attr-defined]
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


def _typed_feed(caller: TypedCaller, data: Any, fanouts: Sequence[int] | None) -> Feed:
    """A model predicts as it was trained, so the fanouts that it was given are kept."""
    usual = (caller.is_default and caller.inner.fanouts) or _TYPED_FANOUTS
    fanouts = (caller.task.layout or {}).get("fanouts") if fanouts is None else fanouts
    if isinstance(data, TableTask):
        if fanouts is not None and not fanouts:
            raise ValueError("a database is always sampled; fanouts of -1 take all its rows")
        return SampledTables(caller, data, fanouts or usual)
    size = data.graph.joined.num_nodes + data.graph.joined.num_edges
    if fanouts is None and size * _WHOLE_TYPED_BYTES > total_memory(caller.device):
        fanouts = usual
    return SampledTypedGraph(caller, data, fanouts) if fanouts else WholeTypedGraph(caller, data)


def recipe_for(feed: Feed, rows: int, **given: Any) -> Recipe:
    """The default recipe, changed by the settings that are not None."""
    model = feed.caller.model
    is_for_feed = isinstance(model, NodeNetwork) and isinstance(feed, WholeGraph)
    has_own = is_for_feed or isinstance(model, DescriptorNetwork | TypedNetwork)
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
