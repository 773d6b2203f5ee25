"""Lets `torch.load` and `pickle` open what earlier releases stored.

A pickle names the module of each class and function, and holds an object's attributes as they
were. So a module that moves, and an attribute that is added, each need a line here.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

from graphnn.data import GraphData, GraphSet, LinkLoader, Task
from graphnn.data.schema.column import columns_named
from graphnn.data.schema.description import Schema
from graphnn.data.schema.source import Source
from graphnn.data.schema.split_columns import MASKS
from graphnn.graph.sampling.rows import Rows
from graphnn.graph.sampling.sampler import Sampler
from graphnn.models.node_network import NodeNetwork
from graphnn.models.scaling import Scaling
from graphnn.models.stacks import Stack, _TwoLayers
from graphnn.nn.graph.norms import BatchNorm

State = dict[str, Any]

MOVED_MODULES = {
    "graph.batching": "graph.batching.batch",
    "graph.block": "graph.sampling.block",
    "graph.edge_search": "graph.sampling.edge_search",
    "graph.grid": "graph.structured.grid",
    "graph.members": "graph.batching.members",
    "graph.resampling": "graph.structured.resampling",
    "graph.sampling": "graph.sampling.sampler",
    "graph.stencils": "graph.structured.stencils",
    "graph.structured": "graph.structured.bands",
    "graph.subgraph": "graph.sampling.subgraph",
    "nn.activations": "nn.classic.activations",
    "nn.attention": "nn.graph.attention",
    "nn.base": "nn.graph.base",
    "nn.batch_norm": "nn.classic.batch_norm",
    "nn.conv": "nn.classic.conv",
    "nn.dropout": "nn.classic.dropout",
    "nn.edge_conv": "nn.graph.edge_conv",
    "nn.gat": "nn.graph.gat",
    "nn.gated": "nn.graph.gated",
    "nn.gcn": "nn.graph.gcn",
    "nn.geometric": "nn.graph.geometric",
    "nn.gin": "nn.graph.gin",
    "nn.linear": "nn.classic.linear",
    "nn.multihead": "nn.classic.multihead",
    "nn.nn_conv": "nn.graph.nn_conv",
    "nn.on_edges": "nn.classic.on_edges",
    "nn.pna": "nn.graph.pna",
    "nn.pooling": "nn.classic.pooling",
    "nn.projection": "nn.graph.projection",
    "nn.recurrent": "nn.classic.recurrent",
    "nn.rgcn": "nn.graph.rgcn",
    "nn.sage": "nn.graph.sage",
    "nn.set2set": "nn.graph.set2set",
    "nn.transformer": "nn.classic.transformer",
    "nn.transformer_conv": "nn.graph.transformer_conv",
    "nn.upsampling": "nn.classic.upsampling",
    "ops.dropout": "ops.nodes.dropout",
    "ops.signal": "ops.sites.signal",
    "ops.sparse_features": "ops.nodes.sparse_features",
    "ops.sweeping": "ops.sweeps.sweep",
}
RENAMED = {("models.stacks", "_batch_norm"): BatchNorm}
"""What now stands for a name that a module no longer has."""


def _schema_of_names(state: State) -> Schema:
    """Before there were schemas, a task knew its features by their names alone."""
    names = state["feature_names"] or []
    return Schema(columns_named(names, [None] * len(names)))


def _rows_of(state: State) -> Rows:
    """A sampler held them as attributes of its own."""
    edges, kept = state["graph"].csr().edge, state["_kept"]
    edges = edges if kept is None else edges[kept]
    return Rows(state["graph"], state["_starts"], state["_neighbours"], edges, state["_weights"])


ADDED_ATTRIBUTES: dict[type, Callable[[State], State]] = {
    GraphData: lambda state: {"source": Source()},
    GraphSet: lambda state: {"source": Source(), "originals": [], **dict.fromkeys(MASKS)},
    LinkLoader: lambda state: {"_listed": None},
    NodeNetwork: lambda state: {"unit_rows": False, "recipe": {}},
    Sampler: lambda state: {"latest": False, "rows": state.get("rows") or _rows_of(state)},
    Scaling: lambda state: {"has_outliers": False},
    Stack: lambda state: {"jk_mode": None, "act_first": False, "norm_with_batch": False},
    _TwoLayers: lambda state: {"act_first": False},
    Task: lambda state: {
        "schema": state.get("schema") or _schema_of_names(state),
        "fingerprints": [],
    },
}
"""The values for an object that was stored without them, from those that it has."""


def allow() -> None:
    """Make the old names lead to today's classes and functions, and complete the old objects."""
    for old, new in MOVED_MODULES.items():
        _keep_name(f"graphnn.{old}", f"graphnn.{new}")
    for (module, name), member in RENAMED.items():
        setattr(import_module(f"graphnn.{module}"), name, member)
    for owner, added in ADDED_ATTRIBUTES.items():
        _complete_on_loading(owner, added)


def _keep_name(old: str, new: str) -> None:
    module = import_module(new)
    members = {
        name: member
        for name, member in vars(module).items()
        if getattr(member, "__module__", None) == new
    }
    # Some of the old names now belong to packages, whose own names come first.
    holder = sys.modules.setdefault(old, module)
    for name, member in members.items():
        vars(holder).setdefault(name, member)
    # With `weights_only`, torch imports nothing, and takes only the names on its list.
    safe = torch.serialization.get_safe_globals()
    torch.serialization.add_safe_globals(
        [(member, f"{old}.{name}") for name, member in members.items() if member in safe]
    )


def _complete_on_loading(owner: Any, added: Callable[[State], State]) -> None:
    restore = getattr(owner, "__setstate__", _set_attributes)
    owner.__setstate__ = lambda self, state: restore(self, added(state) | state)


def _set_attributes(instance: object, state: State) -> None:
    vars(instance).update(state)
