"""`using`: a graph that the attention and the recurrent layers of a whole model follow."""

import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import _current_graph_task_id as _backward_pass
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from graphnn.graph import Graph, as_graph
from graphnn.graph.structured.bands import Band
from graphnn.graph.structured.tokens import among_tokens, count_unread
from graphnn.ops import messages
from graphnn.ops.attention_layers import Place, place_of_call
from graphnn.ops.core import propagate
from graphnn.ops.edge_data import Matrix
from graphnn.ops.reductions import Softmax
from graphnn.ops.routes.backend import note
from graphnn.runtime.modes import uncompiled
from graphnn.runtime.recomputation import Carrier

_UNLIFTED = {
    functional.multi_head_attention_forward: "MultiheadAttention",
    **dict.fromkeys((torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu), "recurrent layer"),
}


past_the_guard = torch._C.DisableTorchFunction
"""For a layer that has its graph, and may take torch's operator for it."""


class _Setting:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.backward_pass, self.is_followed = graph, _backward_pass(), False
        self.carrier = Carrier(partial(_following, graph))


class _Thread(threading.local):
    def __init__(self) -> None:
        self.setting: _Setting | None = None


_thread = _Thread()


@contextmanager
def using(graph: Graph | Tensor) -> Iterator[None]:
    """Within it, attention and recurrent layers follow `graph`, with no change to any `forward`.

    That is graphnn's or lifted layers, unless they are given a graph, and every call of
    `scaled_dot_product_attention`. The graph leads from keys to queries, and masks apply as well.
    Fewer queries than keys are the last tokens, as with a cache. It is an error if nothing follows.
    """
    with _following(as_graph(graph, None)) as setting:
        yield
    if not setting.is_followed:
        raise ValueError(
            "nothing followed the graph: no lifted attention or recurrent layer ran, and no "
            "scaled_dot_product_attention. With transformers, pass attn_implementation='sdpa'"
        )


@contextmanager
def _following(graph: Graph) -> Iterator[_Setting]:
    previous, _thread.setting = _thread.setting, (setting := _Setting(graph))
    try:
        with AttentionCalls():
            yield setting
    finally:
        _thread.setting = previous


def followed_graph(device: torch.device) -> Graph | None:
    """That of `using`, if any. Whatever computes this call again will get the same."""
    return None if _thread.setting is None else _graph_on(device)


def is_following() -> bool:
    return _thread.setting is not None


@uncompiled
def _graph_on(device: torch.device) -> Graph | None:
    setting: Any = _thread.setting
    if setting.backward_pass != _backward_pass():
        return None  # a forward pass with a graph of its own would have brought it along
    if not setting.carrier.carry():
        raise ValueError("this kind of checkpoint would be computed again without the graph")
    setting.is_followed, graph = True, setting.graph
    return graph if graph.device == device else graph.derive(device, lambda: graph.to(device))


class AttentionCalls(TorchFunctionMode):
    """Takes torch's attention function to the graph in force, or else tells `explain` of it.

    The dense routes call the operator behind that function, and so pass.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is functional.scaled_dot_product_attention:
            return _attention(*args, **kwargs or {})
        if function in _UNLIFTED and is_following():
            raise TypeError(f"torch's {_UNLIFTED[function]} follows no graph; use gnn.lift(model)")
        return function(*args, **kwargs or {})


@uncompiled
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if isinstance(attn_mask, getattr(sys.modules.get("torch.nn.attention.bias"), "CausalBias", ())):
        attn_mask = attn_mask._materialize(query.device)  # type: ignore[union-attr]
    place = place_of_call() if is_following() else Place()
    graph = None if place.is_cross else followed_graph(query.device)
    message, keys, queries = messages.MaskedAttention(scale), key.shape[-2], query.shape[-2]
    if graph is None:
        own = Band(keys, queries, 0 if is_causal else None, None, keys != queries, query.device)
        why = "across two texts" if place.is_cross else "which follows `using`"
        note(own, message, "softmax", "dense", f"scaled_dot_product_attention, {why}")
        return torch.ops.aten.scaled_dot_product_attention.default(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    mask, shape = _by_key(attn_mask, keys), (*query.shape[:-1], -1)
    if place.new == 1 < queries:  # each is a head, for the one new token
        mask = None if mask is None else _as_heads(mask.expand(*query.shape[:-1], keys))
        query, queries, enable_gqa = _as_heads(query), 1, True
    dropped = 0 if is_causal else max((place.seen or keys) - keys, 0)
    if mask is not None and queries < keys and graph.num_src == graph.num_dst:
        keys = min(place.seen or max(_count_filled(mask), queries), keys)
    skipped = max(count_unread(graph, dropped + keys, queries, is_causal), dropped)
    tokens = among_tokens(graph, dropped + keys, queries, is_causal, mask is not None, skipped)
    read = slice(skipped - dropped, keys)
    key, value = key[..., read, :], value[..., read, :]
    query, key, value = _with_equal_heads(query, key, value, enable_gqa)
    edge = None if mask is None else Matrix(_additive(mask[..., read], query))
    out = propagate(
        tokens, message, Softmax(dropout_p), src=(key, value), dst=query, edge=edge, node_dim=-2
    )
    return out.reshape(shape) if place.new == 1 else out


def _as_heads(x: Tensor) -> Tensor:
    """[B, heads, queries, D] -> [B, heads * queries, 1, D]"""
    return x.flatten(1, 2).unsqueeze(2)


def _by_key(mask: Tensor | None, keys: int) -> Tensor | None:
    """[..., queries or 1, keys]. One that was only expanded over the queries is a row again."""
    if mask is None:
        return None
    mask = torch.atleast_2d(mask)
    mask = mask[..., :1, :] if mask.stride(-2) == 0 else mask
    return mask.expand(*mask.shape[:-1], keys)


def _count_filled(mask: Tensor) -> int:
    """A cache of fixed size ends in spare places, which its mask hides from every query."""
    is_open = mask if mask.dtype == torch.bool else mask > torch.finfo(mask.dtype).min
    return int(is_open.flatten(0, -2).any(0).cumsum(0).argmax()) + 1


def _additive(mask: Tensor, query: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        return mask.to(query.dtype)
    return torch.full_like(mask, -math.inf, dtype=query.dtype).masked_fill_(mask, 0)


def _with_equal_heads(query: Tensor, key: Tensor, value: Tensor, are_grouped: bool) -> list[Tensor]:
    """In the one type that autocast would give them."""
    parts = [query, key, value]
    if are_grouped:
        parts[1:] = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in parts[1:])
    if torch.is_autocast_enabled(query.device.type) and query.dtype != torch.float64:
        parts = [x.to(torch.get_autocast_dtype(query.device.type)) for x in parts]
    heads = torch.broadcast_shapes(*(x.shape[:-2] for x in parts))
    return [x.expand(*heads, -1, -1) for x in parts]
