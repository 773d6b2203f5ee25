"""Lets a PyG layer take a `Graph` in place of its `edge_index`."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from torch import Tensor

from graphnn.graph import Graph


def with_listed_edges(
    forward: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of `forward`, less its `self`, with the same meaning and no `Graph`."""
    args, kwargs = [*args], {**kwargs}
    for graph in [x for x in (*args, *kwargs.values()) if isinstance(x, Graph)]:
        if graph.num_src != graph.num_dst:
            _say_both_counts(forward, graph, args, kwargs)
    return [*map(_listed, args)], {name: _listed(x) for name, x in kwargs.items()}


def _listed(x: Any) -> Any:
    return x.edge_index if isinstance(x, Graph) else x


def _say_both_counts(
    forward: Callable[..., Any], graph: Graph, args: list[Any], kwargs: dict[str, Any]
) -> None:
    """PyG learns the number of targets from their features, or from `size`."""
    names = _parameters_of(forward)
    holder: Any = args if args else kwargs
    first = 0 if args else names[0]
    x, takes_size = holder[first], "size" in names[len(args) :]
    if isinstance(x, Tensor) and takes_size and graph.shared_ids:
        holder[first] = x, x[..., : graph.num_dst, :]  # a block, whose targets come first
    elif not isinstance(x, tuple | list) or (x[1] is None and "size" not in names):
        raise ValueError(f"{graph} has two node sets, so this layer needs a pair (x_src, x_dst)")
    if takes_size and kwargs.get("size") is None:
        kwargs["size"] = graph.num_src, graph.num_dst


@cache
def _parameters_of(forward: Callable[..., Any]) -> list[str]:
    code = inspect.unwrap(forward).__code__
    return [*code.co_varnames[1 : code.co_argcount]]
