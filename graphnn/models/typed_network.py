"""A network for one kind of node in a typed graph or a database, which `for_data` sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import LayerNorm, Module, ModuleList, Parameter
from torch.nn.functional import pad

from graphnn.graph.typed import Metadata, TypedGraph, as_typed_graph
from graphnn.models.base import Model
from graphnn.models.scaling import Scaling
from graphnn.nn import APPNP, Dropout
from graphnn.nn.graph.projection import projection
from graphnn.nn.graph.typed import TypedLayer
from graphnn.ops import messages, propagate
from graphnn.ops.relational import by_relation

_POWERS = (0.0, 0.5, 1.0, 2.0)  # of a source's age, by which its weight falls
_RATES = (0.0, 1 / 64, 1 / 16, 1 / 4)  # at which it fades from a count


class TypedNetwork(Model):
    """An encoder for each kind of node, and residual steps that run all kinds of edge together.

        n = norm(h);  h_i += relu(n_i A_k + sum over kinds r of [means_r(i), counts_r(i)] B_r)

    k is the kind of i. A quarter of the channels each is averaged over r's edges with the weights
    (1 + age)^-p, for p = 0, 0.5, 1 and 2. The counts are logarithms, and fade with age too.

    Args:
        kind: the one to predict.
        in_channels: for each kind of node; 0 if it has no features, or -1 if the first call says.
        num_ids: for each kind, so many nodes learn a vector of their own, by position.
        spread: steps of `nn.APPNP` on the result, which suit graphs where linked nodes agree.
        squeezed: the kinds whose scaled features have outliers.
        fanouts, recipe: how `fit` samples, and what it changes in its defaults.

    Shapes: x_dict [nodes, in_channels] for each kind that has features, and a `TypedGraph`, its
    `edge_index_dict` or a block per layer -> [nodes of `kind`, out_channels].
    """

    def __init__(
        self,
        metadata: Metadata,
        kind: str,
        in_channels: Sequence[int],
        hidden_channels: int = 64,
        out_channels: int = 1,
        num_layers: int = 2,
        dropout: float = 0.1,
        *,
        input_dropout: float = 0.0,
        num_ids: Sequence[int] | None = None,
        spread: int = 0,
        squeezed: Sequence[str] = (),
        fanouts: Sequence[int] | None = None,
        recipe: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if hidden_channels % len(_POWERS):
            raise ValueError(f"hidden_channels must be a multiple of {len(_POWERS)}")
        width, self.kind, self.num_layers = hidden_channels, kind, num_layers
        self.node_types, self.edge_types = [*metadata[0]], [*map(tuple, metadata[1])]
        self.fanouts, self.recipe = fanouts, recipe or {}
        kinds = zip(self.node_types, in_channels, num_ids or [0] * len(in_channels), strict=True)
        self.encoders = ModuleList(
            _Encoder(channels, count, width, input_dropout, name in squeezed)
            for name, channels, count in kinds
        )
        self.steps = ModuleList(_Step(metadata, width, dropout) for _ in range(num_layers))
        self.dropout, self.head = Dropout(dropout), projection(width, out_channels)
        self.spread = APPNP(spread, 0.1) if spread else None

    @property
    def label(self) -> str:
        """What a report calls it."""
        way = f"{self.spread.K} smoothing steps" if self.spread else f"{self.num_layers} hops"
        way += f" over the latest {self.fanouts[0]}" if self.fanouts else ""
        return way + " with ids" * any(each.vectors is not None for each in self.encoders)

    def forward(
        self,
        x_dict: Mapping[str, Tensor],
        graph: Any,
        ids: Mapping[str, Tensor] | None = None,
        ages: Mapping[str, Tensor] | None = None,
    ) -> Tensor:
        """In a sample, `ids` are the nodes' positions in the whole graph. `ages` are from 0 up."""
        is_sampled = isinstance(graph, list | tuple)
        first = graph[0] if is_sampled else as_typed_graph(graph, x_dict)
        encoded = {}
        for kind, count in first.num_nodes.items():
            if kind not in self.node_types:
                raise ValueError(f"the model was built without the kind {kind!r}")
            own_ids = torch.arange(count, device=first.device) if ids is None else ids[kind]
            encoded[kind] = self.encoders[self.node_types.index(kind)](x_dict.get(kind), own_ids)
        h, last = first.join(encoded), first
        age = h.new_zeros(len(h)) if ages is None else torch.cat([ages[k] for k in encoded])
        blocks = graph if is_sampled else [first] * self.num_layers
        for step, last in zip(self.steps, blocks, strict=True):
            h, age = step(h, age, last), _of_targets(last, age)
        if self.spread is None:
            return self.head(self.dropout(last.split(h)[self.kind]))
        return self.smoothed(self.head(self.dropout(h)), last)

    def smoothed(self, h: Tensor, graph: Any) -> Tensor:
        """The input `h` of its head, spread as the head's result is: [nodes of `kind`, width]."""
        return h if self.spread is None else graph.split(self.spread(h, graph.joined))[self.kind]


class _Encoder(Module):
    def __init__(
        self, in_channels: int, num_ids: int, width: int, dropout: float, has_outliers: bool
    ) -> None:
        super().__init__()
        self.scaling = Scaling(in_channels, has_outliers) if in_channels > 0 else None
        self.embed = projection(in_channels, width, bias=False) if in_channels else None
        self.dropout, self.bias = Dropout(dropout), Parameter(torch.zeros(width))
        self.vectors = Parameter(0.02 * torch.randn(num_ids, width)) if num_ids else None

    def forward(self, x: Any, ids: Tensor) -> Tensor:
        h = self.bias.expand(len(ids), -1)
        if self.embed is not None:
            h = h + self.embed(self.dropout(x if self.scaling is None else self.scaling(x)))
        if self.vectors is not None:  # a new node has zeros
            places = ids.clamp(max=len(self.vectors))
            h = h + self.dropout(pad(self.vectors, (0, 0, 0, 1)).index_select(0, places))
        return h.relu()


class _Step(TypedLayer):
    def __init__(self, metadata: Metadata, width: int, dropout: float) -> None:
        super().__init__(metadata)
        self.norm, self.dropout, bound = LayerNorm(width), Dropout(dropout), 0.5 * width**-0.5
        shapes = (len(self.node_types), width), (len(self.edge_types), width + len(_RATES))
        self.own, self.heard = (
            Parameter(torch.empty(*shape, width).uniform_(-bound, bound)) for shape in shapes
        )

    def forward(self, h: Tensor, age: Tensor, typed: TypedGraph) -> Tensor:
        relations: Any = typed.joined.relation_ids()
        to_pairs, onward = by_relation(typed.joined, relations, len(typed.edge_kinds))
        n = self.norm(h)
        weights = torch.stack([(1 + age) ** -power for power in _POWERS], dim=1)
        shares = torch.stack([(-rate * age).exp() for rate in _RATES], dim=1)
        totals, counts = propagate(to_pairs, src=torch.cat([weights, shares], dim=1)).chunk(2, 1)
        sums = propagate(to_pairs, src=n.unflatten(1, (len(_POWERS), -1)) * weights[..., None])
        pooled = torch.cat([(sums / totals[..., None]).flatten(1), counts.log1p()], dim=1)
        own = self.in_order(self.own, self.node_types, [*typed.num_nodes])
        heard = self.in_order(self.heard, self.edge_types, typed.edge_kinds)
        out = propagate(typed.own_edges(), messages.Relational(own), src=n)
        out = propagate(onward, messages.Relational(heard), src=pooled.to(n.dtype), plus=out)
        return _of_targets(typed, h) + self.dropout(out.relu())


def _of_targets(typed: TypedGraph, rows: Tensor) -> Tensor:
    is_whole = typed.joined.num_src == typed.joined.num_dst
    return rows if is_whole else propagate(typed.own_edges(), src=rows)
