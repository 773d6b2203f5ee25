"""Links between nodes, as something to predict."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import one_hot, pad

from graphnn.data.graph_data import GraphData
from graphnn.data.linking import vectors
from graphnn.data.linking.evidence import Asked, Evidence
from graphnn.data.links import PairSet, pair_keys
from graphnn.data.questions import Layout, Questions
from graphnn.data.rereading import with_features_of
from graphnn.data.row_keys import id_keys, mixed
from graphnn.data.schema.description import EdgeSchema, Schema
from graphnn.data.schema.spelling import name_key, quoted
from graphnn.data.schema.targets import Labels
from graphnn.data.splits import Fractions, Split
from graphnn.data.typed.encoding import Encoded, description_of, spaced, with_features
from graphnn.data.typed.records import Records

if TYPE_CHECKING:
    import pandas

FOLDS, NO_FOLD = 10, -1
"""A known link is judged without a tenth of the links, its own among them."""
_UNITS_IN_ALL = 1e6  # of time, in the span of the training links
_KEPT_NODES = 1_000_000  # of all the folds' evidence together
_DRAWS = 20


@dataclass(frozen=True)
class Side:
    """The nodes that one end of a link may be, and their ids in the file."""

    nodes: ndarray
    ids: "pandas.Index"


@dataclass(eq=False, repr=False)
class Links(Questions):
    """What `read_links` gives: a row for each link, with any time and label.

    Attributes:
        nodes: a `GraphData` with the nodes' ids and features, and an edge for each row.
        way: "directed", "undirected" or "bipartite".
        sources, targets: for either end, its `nodes` and their `ids`.
    """

    level = "link"
    nodes: GraphData
    way: str
    sources: Side
    targets: Side
    columns: Records | None = None
    roles: dict[str, str] = field(default_factory=dict)
    """Of the columns that are no features of a labelled link."""
    has_dates: bool = False
    is_known: ndarray | None = None
    """bool [rows]: those that a model may see, if not all."""
    _layout: Layout = field(default_factory=dict)

    def __len__(self) -> int:
        return self.nodes.graph.num_edges

    def __repr__(self) -> str:
        counts = [len(self.sources.ids), len(self.targets.ids)]
        among = "{:,} sources and {:,} targets" if self.way == "bipartite" else "{:,} nodes"
        facts = [f"{len(self):,} {self.way} links among {among.format(*counts)}"]
        if ends := (self.schema.edges or EdgeSchema()).ends:
            facts.append("from {} to {}".format(*map(quoted, ends)))
        facts += [f"time {quoted(name)}" for name, role in self.roles.items() if role == "time"]
        schema = replace(self.schema, edges=None)
        return "\n".join([f"Links({', '.join(facts)})", *repr(schema).splitlines()])

    @cached_property
    def pairs(self) -> ndarray:
        """[2, rows], as positions among the nodes."""
        return self.nodes.graph.endpoints().numpy(force=True).astype(numpy.int64)

    @property
    def node_ids(self) -> Any:
        """In the order of `embed`'s rows. With two node sets, each is `column:cell`."""
        return self.nodes.node_ids

    # What follows is for `fit`.

    @property
    def num_features(self) -> int:
        return self.nodes.num_features

    @cached_property
    def is_valid(self) -> Tensor:
        """A node's link to itself is nothing to predict, though its label is."""
        return torch.from_numpy((self.pairs[0] != self.pairs[1]) | (self.y is not None))

    def keys(self) -> ndarray:
        names = self._names if self.times is None else mixed(self._names + self.times.view("u8"))
        return names | numpy.uint64(1)

    def identities(self) -> "pandas.DataFrame":
        import pandas

        sides = {"source": self.sources, "target": self.targets}
        ends = zip(sides.items(), self.pairs, strict=True)
        return pandas.DataFrame({n: s.ids[s.nodes.searchsorted(row)] for (n, s), row in ends})

    def measurements(self) -> dict[str, Tensor]:
        return {} if self.nodes.x is None else {"x": self.nodes.x}

    def contents(self) -> dict[str, Tensor]:
        found: dict[str, Any] = {"edges": self.nodes.graph.endpoints()}
        found["times"] = None if self.times is None else torch.from_numpy(self.times)
        if self.encoded is not None:
            found |= {"numbers": self.encoded.numbers, "flags": self.encoded.flags}
        return {name: values for name, values in found.items() if values is not None}

    def layout(self, train: Tensor) -> Layout:
        found: Layout = {"way": self.way, "time_unit": None, "labels": None, "columns": None}
        found["time"] = next((name for name, role in self.roles.items() if role == "time"), None)
        if self.times is not None:
            found["time_unit"] = float(numpy.ptp(self.times[train.numpy()]) or 1) / _UNITS_IN_ALL
            found["has_dates"] = self.has_dates
        if self.y is not None:
            y = self._labels_as_numbers()[train]
            mean = y.nanmean(0)
            scale = (y - mean).square().nanmean(0).sqrt().clamp(min=1e-9)
            names = [*(self.target_names or ())]
            found["labels"] = {"names": names, "mean": mean.tolist(), "scale": scale.tolist()}
        if self.y is not None and self.columns is not None:
            rows = spaced(train.numpy())
            sheet, own = (
                self.columns.part(rows),
                Labels(self.schema.of_role("target"), self.y[rows]),
            )
            found["columns"] = description_of(sheet, with_features(sheet, self.roles, {}, own))
        return found

    def read_as(self, layout: Layout) -> "Links":
        if layout is self._layout:
            return self
        if (self.way == "bipartite") != (layout["way"] == "bipartite"):
            raise ValueError(f"the model was fitted to {layout['way']} links; pass like=model")
        if layout["time_unit"] and (self.times is None or self.has_dates != layout["has_dates"]):
            kind = "dates" if layout["has_dates"] else "numbers"
            raise ValueError(f"the model needs times as {kind}; name their column with time=")
        if layout["labels"] and self.y is None:
            raise ValueError("the model needs the labels of the known links; pass like=model")
        times = self.times if layout["time_unit"] else None
        return replace(self, way=layout["way"], times=times, _layout=layout)

    def read_by(self, task: Any) -> "Links":
        """The nodes' features are read as they were in training."""
        if task.layout is self._layout:
            return self
        usual, own = (
            [*map(name_key, s.edges.ends if s.edges else ())] for s in (task.schema, self.schema)
        )
        if own != usual and own == usual[::-1] and self.way != "undirected":
            raise ValueError(
                f"the model's links lead from {quoted(task.schema.edges.ends[0])}; pass like=model"
            )
        nodes = (
            with_features_of(self.nodes, task) if task.num_features else replace(self.nodes, x=None)
        )
        return replace(self, nodes=nodes).read_as(task.layout)

    def split_into(self, parts: Split) -> "Links":
        """A held-out link is hidden, with its repeats. By time, later links still see it."""
        is_held_out = numpy.zeros(len(self), bool)
        is_held_out[torch.cat(parts[1:]).numpy()] = True
        if self.times is None:
            is_held_out = PairSet(self.pairs[:, is_held_out]).has(self.pairs)
        else:
            is_held_out &= self.times < self.times[parts[0].numpy()].max()
        return replace(self, is_known=~is_held_out)

    def drawn(
        self, rows: Tensor, fractions: Fractions, seed: int, classes: Tensor | None, by_time: bool
    ) -> Split:
        """At random, the links between two nodes stay together."""
        if by_time and self.times is not None:
            return super().drawn(rows, fractions, seed, classes, by_time)
        _, firsts, groups = numpy.unique(self._names[rows.numpy()], True, True)
        own = None if classes is None else classes[firsts]
        found = super().drawn(rows[firsts], fractions, seed, own, False)
        train, val, test = (torch.isin(torch.from_numpy(groups), p).nonzero()[:, 0] for p in found)
        return train, val, test

    @property
    def next_moment(self) -> float:
        """After the last link by a typical step, since the model has never seen a shorter one."""
        moments = numpy.unique(self.times)  # type: ignore[arg-type]
        return moments[-1] + (numpy.median(numpy.diff(moments)) if len(moments) > 1 else 1)

    @cached_property
    def encoded(self) -> Encoded | None:
        """The columns of labelled links."""
        return None if self.columns is None else self.encode(self.columns)

    def encode(self, columns: Records) -> Encoded | None:
        described = self._layout.get("columns")
        if not (described and Schema.of(described["schema"]).of_role("feature")):
            return None
        return Encoded.of(columns.sheet, described, keeps_dates=False)

    def asked(self, rows: ndarray) -> Asked:
        times = None if self.times is None else self.times[rows]
        return Asked(self.pairs[0, rows], self.pairs[1, rows, None], times)

    def with_negatives(self, rows: ndarray, count: int, seed: int) -> Asked:
        """Each row's target, and then others of its kind. A row's draws depend on no other row.

        None is linked to the source; but a known link is not told of the hidden ones, and by time
        nothing is ruled out. Where the draws find no such node, the row's own target stands in.
        """
        asked, pool, keys = self.asked(rows), self.targets.nodes, self._keys[rows]
        sources, own = asked.sources, asked.candidates
        if self.way == "undirected":  # either end may be the one that asks
            is_turned = (mixed(keys + numpy.uint64(seed)) & numpy.uint64(1)).astype(bool)[:, None]
            ends = numpy.column_stack([sources, own])
            sources, own = numpy.hsplit(numpy.where(is_turned, ends[:, ::-1], ends), 2)
            sources = sources[:, 0]
        found, left = own.repeat(count, axis=1), numpy.arange(len(rows) * count)
        is_hidden = numpy.zeros(len(rows), bool) if self.is_known is None else ~self.is_known[rows]
        for attempt in range(_DRAWS):
            row, place = numpy.divmod(left, count)
            draws = mixed(
                mixed(keys[row] ^ numpy.uint64(seed)) + (place * _DRAWS + attempt).astype("u8")
            )
            pairs = numpy.stack([sources[row], pool[draws % numpy.uint64(len(pool))]])
            is_taken = (pairs[1] == pairs[0]) | (pairs[1] == own[row, 0])
            if self.times is None:
                is_taken |= self._known_pairs.has(pairs)
                is_taken[is_hidden[row]] |= self._all_pairs.has(pairs[:, is_hidden[row]])
            found[row[~is_taken], place[~is_taken]] = pairs[1, ~is_taken]
            if not len(left := left[is_taken]):
                break
        return Asked(sources, numpy.column_stack([own, found]), asked.times)

    def folds_of(self, asked: Asked) -> ndarray:
        """[Q]: the fold that must be hidden from each source's first pair."""
        pairs = numpy.stack([asked.sources, asked.candidates[:, 0]])
        if self.times is not None:
            return numpy.full(len(asked.sources), NO_FOLD)
        return numpy.where(self._known_pairs.has(pairs), self._folds(pairs), NO_FOLD)

    def visible_rows(self, fold: int) -> ndarray:
        """The known links outside `fold`. Without times, a pair stands once."""
        is_seen = self.pairs[0] != self.pairs[1]
        is_seen &= True if self.is_known is None else self.is_known
        if self.times is not None:
            return numpy.flatnonzero(is_seen)
        rows = numpy.flatnonzero(is_seen & (self._folds(self.pairs) != fold))
        return rows[numpy.unique(pair_keys(self.pairs[:, rows]), return_index=True)[1]]

    def evidence(self, fold: int = NO_FOLD) -> Evidence:
        """It has one further node, without links, which stands for any that is new."""
        kept, count = self._evidence, self.nodes.graph.num_nodes + 1
        if fold not in kept:
            if len(kept) >= max(_KEPT_NODES // count, 2):
                del kept[next(each for each in kept if each != NO_FOLD)]
            rows, labels = self.visible_rows(fold), self._layout["labels"]
            if labels is not None:
                scaled = self._labels_as_numbers()[rows].numpy() - labels["mean"]
                labels = numpy.nan_to_num(scaled / labels["scale"])
            times, unit = (
                None if self.times is None else self.times[rows],
                self._layout["time_unit"],
            )
            pairs = self.pairs[:, rows]
            kept[fold] = Evidence(pairs, count, self.way, times, labels, self._features, unit)
        return kept[fold]

    def _folds(self, pairs: ndarray) -> ndarray:
        return (self._names_of(pairs) % numpy.uint64(FOLDS)).astype(numpy.int64)

    def _names_of(self, pairs: ndarray) -> ndarray:
        """uint64, the same either way round."""
        return mixed(self._node_keys[pairs[0]] + self._node_keys[pairs[1]])

    def _labels_as_numbers(self) -> Tensor:
        """[rows, T], with NaN where missing."""
        assert self.y is not None
        if self.y.is_floating_point():
            return self.y.reshape(len(self), -1).double()
        flags = one_hot(self.y.clamp(min=0), len(self.class_names or ())).double()
        return flags.where(self.y[:, None] >= 0, torch.nan)

    @cached_property
    def _evidence(self) -> dict[int, Evidence]:
        return {}

    @cached_property
    def _features(self) -> Tensor | None:
        x = self.nodes.x
        return None if x is None else pad(vectors.from_features(x), (0, 0, 0, 1))

    @cached_property
    def _node_keys(self) -> ndarray:
        return id_keys(numpy.array([*self.nodes.node_ids, ""], object))  # type: ignore[misc]

    @cached_property
    def _names(self) -> ndarray:
        return self._names_of(self.pairs)

    @cached_property
    def _keys(self) -> ndarray:
        return self.keys()

    @cached_property
    def _all_pairs(self) -> PairSet:
        return PairSet(self.pairs)

    @cached_property
    def _known_pairs(self) -> PairSet:
        return self._all_pairs if self.is_known is None else PairSet(self.pairs[:, self.is_known])
