"""Networks that stack one kind of graph layer and give a result per node."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import ModuleList

from graphnn.graph import Graph
from graphnn.models.layered import Layered
from graphnn.nn import Dropout, GATConv, GATv2Conv, GCNConv, GINConv, SAGEConv, fused
from graphnn.nn.classic.activations import Activation, as_activation
from graphnn.nn.graph.base import reset
from graphnn.nn.graph.jumping import JumpingKnowledge
from graphnn.nn.graph.norms import Norm, new_norm, normalized, takes_batch
from graphnn.nn.graph.projection import projection
from graphnn.ops.members.membership import members_of
from graphnn.ops.nodes.sparse_features import Features

_JOINS = ("cat", "max", "lstm")


class Stack(Layered):
    """`num_layers` graph layers, with norm, activation and dropout between them.

    Args:
        in_channels: the input's width, or -1 to take it from the first call.
        out_channels: the width of the result; by default `hidden_channels`.
        dropout: on the hidden features.
        act, act_kwargs: a name ("relu", "elu", ...) and its options, a function or None.
        act_first: puts the activation before the norm.
        norm, norm_kwargs: one of PyG's names ("batch_norm", "graph_norm", "layer_norm", ...) and
            its options, a module to copy, or None. Those that work graph by graph follow a
            `Batch`, or the `batch` vector.
        jk: ends with a linear layer on the "last" layer's result, or on those of all the layers,
            joined by "cat", "max" or "lstm".
        input_dropout: on the input features.
        options: passed to every layer.

    Shapes: x [N, in_channels], dense or sparse -> [N, out_channels].
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        hidden_channels: int,
        num_layers: int = 2,
        out_channels: int | None = None,
        dropout: float = 0.0,
        act: Activation = "relu",
        *,
        act_first: bool = False,
        act_kwargs: dict[str, Any] | None = None,
        norm: Norm = None,
        norm_kwargs: dict[str, Any] | None = None,
        jk: str | None = None,
        input_dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        if jk not in (None, "last", *_JOINS):
            raise ValueError(f"jk={jk!r} is not supported; choose from {['last', *_JOINS]}")
        self.in_channels, self.hidden_channels = in_channels, hidden_channels
        self.out_channels = hidden_channels if out_channels is None else out_channels
        self.num_layers, self.jk_mode, self.act_first = num_layers, jk, act_first
        self.input_dropout, self.dropout = Dropout(input_dropout), Dropout(dropout)
        self.act = as_activation(act, act_kwargs)
        # As in PyG, only a norm that has a name is also used within a layer.
        named = norm if isinstance(norm, str) else None
        self.make_norm = partial(new_norm, named, options=norm_kwargs)

        hidden = hidden_channels if isinstance(in_channels, int) else (hidden_channels,) * 2
        ends_in_layer = out_channels is not None and jk is None
        self.convs = ModuleList()
        for depth in range(num_layers):
            is_output = ends_in_layer and depth == num_layers - 1
            before = hidden if depth else in_channels
            after = self.out_channels if is_output else hidden_channels
            self.convs.append(self.make_layer(before, after, is_output, **options))

        template = new_norm(norm, hidden_channels, norm_kwargs)
        self.norm_with_batch = takes_batch(template)
        self.norms = ModuleList(deepcopy(template) for _ in range(num_layers - (jk is None)))
        if jk in _JOINS:
            self.jk = JumpingKnowledge(jk, hidden_channels, num_layers)
        if jk is not None:
            joined = hidden_channels * (num_layers if jk == "cat" else 1)
            self.lin = projection(joined, self.out_channels)

    @abstractmethod
    def make_layer(
        self, in_channels: Any, out_channels: int, is_output: bool, **options: Any
    ) -> torch.nn.Module: ...

    def reset_parameters(self) -> None:
        for child in self.children():
            reset(child)

    @property
    def takes_blocks(self) -> bool:
        """Whether a part of the nodes can be computed alone: not under a graph-wide norm."""
        return type(self).forward is Stack.forward and not self.norm_with_batch

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor | Sequence[Graph],
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        if self.jk_mode not in _JOINS and not self.norm_with_batch:
            return super().forward(x, edge_index, edge_weight, edge_attr)
        h, graphs = self._read(x, edge_index, edge_weight, edge_attr)
        results = []
        for depth, (graph, edge_data) in enumerate(graphs):
            h = self._step(depth, h, graph, edge_data, batch, batch_size)
            if self.jk_mode in _JOINS:
                results.append(h)
        return self._result(results or [h])

    def layer(self, depth: int, h: Any, graph: Graph | Tensor, **edge_data: Tensor) -> Tensor:
        """If `jk` joins the layers' results, `h` holds all of them so far, side by side."""
        earlier = h.split(self.hidden_channels, 1) if depth and self.jk_mode in _JOINS else ()
        out = self._step(depth, earlier[-1] if earlier else h, graph, edge_data)
        if depth == self.num_layers - 1:
            return self._result([*earlier, out])
        return torch.cat([h[: out.shape[0]], out], 1) if earlier else out

    def _step(
        self,
        depth: int,
        h: Features,
        graph: Graph | Tensor,
        edge_data: dict[str, Tensor],
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        out = self.convs[depth](h if depth else self.input_dropout(h), graph, **edge_data)
        if depth == len(self.norms):
            return out
        norm: Callable[[Tensor], Tensor] = self.norms[depth]
        if self.norm_with_batch:
            members = members_of(graph, batch)
            norm = partial(normalized, self.norms[depth], batch=members, batch_size=batch_size)
        return fused(out, *((self.act, norm) if self.act_first else (norm, self.act)), self.dropout)

    def _result(self, results: list[Any]) -> Tensor:
        if self.jk_mode is None:
            return results[-1]
        return self.lin(self.jk(results) if self.jk_mode in _JOINS else results[-1])


class GCN(Stack):
    """A `Stack` of `GCNConv`, which takes `edge_weight`."""

    supports_edge_weight = True

    def make_layer(
        self, in_channels: int, out_channels: int, is_output: bool, **options: Any
    ) -> torch.nn.Module:
        return GCNConv(in_channels, out_channels, **options)


class GraphSAGE(Stack):
    """A `Stack` of `SAGEConv`."""

    def make_layer(
        self, in_channels: int, out_channels: int, is_output: bool, **options: Any
    ) -> torch.nn.Module:
        return SAGEConv(in_channels, out_channels, **options)


class GAT(Stack):
    """A `Stack` of `GATConv`, or of `GATv2Conv` with `v2=True`, which take `edge_attr`.

    The `heads` share `hidden_channels`. The output layer averages `out_heads` heads, by default
    as many. `dropout` also applies to the attention weights.
    """

    @property
    def supports_edge_attr(self) -> bool:  # type: ignore[override]
        return bool(self.convs[0].edge_dim)

    def make_layer(
        self, in_channels: int, out_channels: int, is_output: bool, **options: Any
    ) -> torch.nn.Module:
        layer = GATv2Conv if options.pop("v2", False) else GATConv
        heads, concat = options.pop("heads", 1), options.pop("concat", True)
        out_heads = options.pop("out_heads", heads)
        if is_output:
            heads, concat = out_heads, False
        if concat and out_channels % heads:
            raise ValueError(f"{heads} heads cannot share {out_channels} channels evenly")
        width = out_channels // heads if concat else out_channels
        return layer(in_channels, width, heads, concat, dropout=self.dropout.p, **options)


class GIN(Stack):
    """A `Stack` of `GINConv`, each with a network of two linear layers.

    As in PyG, the norm within that network takes a whole batch as one graph.
    """

    takes_sparse_features = False

    def make_layer(
        self, in_channels: int, out_channels: int, is_output: bool, **options: Any
    ) -> torch.nn.Module:
        # Not out_channels, as in PyG: with one output, a single dead unit would stop training.
        width = self.hidden_channels
        widths, act = (in_channels, width, out_channels), deepcopy(self.act)
        network = _TwoLayers(widths, self.make_norm(width), act, self.act_first)
        return GINConv(network, **options)


class _TwoLayers(torch.nn.Module):
    def __init__(
        self,
        widths: tuple[int, ...],
        norm: torch.nn.Module,
        act: Callable[[Tensor], Tensor],
        act_first: bool,
    ) -> None:
        super().__init__()
        self.lins = ModuleList(projection(*sizes) for sizes in pairwise(widths))
        self.norms, self.act, self.act_first = ModuleList([norm]), act, act_first

    def forward(self, x: Tensor) -> Tensor:
        h, norm = self.lins[0](x), self.norms[0]
        return fused(h, *((self.act, norm) if self.act_first else (norm, self.act)), self.lins[1])
