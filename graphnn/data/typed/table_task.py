"""Questions about the rows of one table of a database, each of which may have a time."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.questions import Layout, Questions
from graphnn.data.row_keys import id_keys, mixed
from graphnn.data.schema.description import Schema
from graphnn.data.schema.spelling import name_key, quoted
from graphnn.data.schema.targets import Labels
from graphnn.data.typed.database import NEVER, Database
from graphnn.data.typed.encoding import Encoded, description_of, spaced, squeezed, with_features
from graphnn.data.typed.leaks import copies_of_labels
from graphnn.data.typed.structure import Structure
from graphnn.graph import TypedGraph
from graphnn.graph.sampling.sampler import Sampler

if TYPE_CHECKING:
    import pandas

_LISTED_ROWS = 256  # a table that small is a list of categories, and its key is a feature
_UNITS_IN_ALL = 1000  # of time, in the span of the training data
_HALF_LIVES = 4.0 ** numpy.arange(5)  # in those units


@dataclass(eq=False, repr=False)
class TableTask(Questions):
    """What `Database.task` gives, for `for_data`, `fit` and `predict`.

    Attributes:
        kind: the table that is asked about.
        seeds: for each question, the position of its row there.
        times: for each question, if they have times; dates count in days since 1970.
    """

    level = "row"
    database: Database
    kind: str
    seeds: Tensor
    hidden: list[str] = field(default_factory=list)
    """The columns of `kind` that hold the labels and the split."""
    origin: dict[str, Any] = field(default_factory=lambda: {"has_labels": False, "time": None})
    """Whether the questions came from a table of labels, and their column of times."""
    _layout: Layout = field(default_factory=dict)
    _encoded: dict[str, Encoded] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.seeds)

    def __repr__(self) -> str:
        when = "each at its time" if self.times is not None else "from the whole database"
        summary = f"TableTask({len(self):,} questions about {self.kind!r}, {when})"
        return "\n".join([summary, *repr(self.schema).splitlines()])

    @property
    def graph(self) -> TypedGraph:
        return self.database.graph

    # What follows is for `fit`.

    def keys(self) -> ndarray:
        names = id_keys(self._names())
        return names if self.times is None else mixed(names + self.times.view(numpy.uint64))

    def identities(self) -> "pandas.DataFrame":
        import pandas

        found = pandas.DataFrame(
            {self.database.structure.keys.get(self.kind, "row"): self._names()}
        )
        if self.times is not None:
            seconds = (self.times * 86_400).round()
            are_dates = self.database.has_dates
            found["time"] = pandas.to_datetime(seconds, unit="s") if are_dates else self.times
        return found

    def contents(self) -> dict[str, Tensor]:
        found = {"edges": self.graph.joined.endpoints(), "seeds": self.seeds}
        found["times"] = torch.from_numpy(self.moments)
        for name, own in self._encoded.items():
            found |= {f"{name} numbers": own.numbers, f"{name} flags": own.flags}
            found[f"{name} times"] = torch.from_numpy(self.database.row_times[name])
        return found

    def layout(self, train: Tensor) -> Layout:
        database, is_timed = self.database, self.times is not None
        horizon = self.moments[train.numpy()].max()
        tables, starts = {}, [horizon - 1]
        hidden = copies_of_labels(self, train) | {self.kind: self.hidden}
        for name, table in database.tables.items():
            times, labels = database.row_times[name], None
            rows = spaced(numpy.flatnonzero(times <= (horizon if is_timed else NEVER)))
            if (dated := times[rows][numpy.isfinite(times[rows])]).size:
                starts.append(numpy.quantile(dated, 0.01))
            if name == self.kind:
                rows, labels = self._first_labels(train)
            sheet = table.part(rows)
            roles, types = self._roles_and_types(name)
            roles |= dict.fromkeys(hidden.get(name, ()), "target")
            schema = with_features(sheet, roles, types, labels)
            tables[name] = description_of(sheet, schema)
        return {
            "kind": self.kind,
            **self.origin,
            "structure": asdict(database.structure),
            "tables": tables,
            "time_unit": float(horizon - min(starts)) / _UNITS_IN_ALL,
            "mean_time": float(self.moments[train.numpy()].mean()),
        }

    def read_as(self, layout: Layout) -> "TableTask":
        if layout is self._layout:
            return self
        if layout["kind"].casefold() != self.kind.casefold():
            raise ValueError(f"the model predicts {layout['kind']!r}, and not {self.kind!r}")
        database = self.database.arranged_as(layout["tables"], Structure.of(layout["structure"]))
        taken = Schema.of(layout["tables"][layout["kind"]]["schema"]).of_role("feature")
        if leaks := [c.name for c in taken if name_key(c.name) in map(name_key, self.hidden)]:
            raise ValueError(
                f"the model takes {quoted(leaks[0])} as a feature, which gives these labels away"
            )
        keeps_dates = database.has_times and database.has_dates
        encoded = {
            name: Encoded.of(database.tables[name].sheet, description, keeps_dates)
            for name, description in layout["tables"].items()
        }
        return replace(
            self, database=database, kind=layout["kind"], _layout=layout, _encoded=encoded
        )

    @cached_property
    def moments(self) -> ndarray:
        """[rows]: the time from which each question looks back."""
        if self.times is not None:
            return self.times
        return numpy.full(len(self), self.database.now if self.database.has_times else 0.0)

    @cached_property
    def sampler(self) -> Sampler:
        """It takes the latest rows, so that no prediction depends on chance."""
        return Sampler(
            self.graph.joined, [-1], by_relation=True, times=self._edge_times(), latest=True
        )

    def _edge_times(self) -> ndarray | None:
        """For the joined graph: an edge is there once its source is."""
        if not self.database.has_times:
            return None
        times = numpy.concatenate([*self.database.row_times.values()])
        if self.times is None:  # nothing is hidden
            times = times.clip(max=self.database.now)
        return times[self.graph.joined.endpoints()[0].numpy()]

    def features(self, kind: str, ids: Tensor, moments: ndarray) -> tuple[Tensor, Tensor]:
        """Those of some rows of a table as they were at these `moments`, and the rows' ages."""
        encoded, unit, rows = self._encoded[kind], self._layout["time_unit"], ids.numpy()
        ages = (moments - self.database.row_times[kind][rows]) / unit
        is_unborn = ages < 0
        ages = numpy.where(numpy.isfinite(ages), ages, 0).clip(0).astype(numpy.float32)
        blocks = []
        if self.database.dated_by(kind):
            blocks += [numpy.log1p(ages) / 3, numpy.exp2(-ages[:, None] / _HALF_LIVES)]
        for column, dates in zip(encoded.date_columns, encoded.dates[rows].T, strict=True):
            since = moments - dates
            if self.times is not None:  # a later date, such as that of a delivery, is not known yet
                since[since < 0] = numpy.nan
            usual = self._layout["mean_time"] - column.fill[0]
            scaled = squeezed((since - usual) / (column.scale[0] or 1))
            blocks += [numpy.isnan(since), scaled, numpy.arcsinh(since / unit) / 3]
        timing = numpy.column_stack([numpy.empty((len(rows), 0)), *blocks]).astype(numpy.float32)
        x = encoded.rows(ids, torch.from_numpy(timing).nan_to_num_())
        if self.times is not None and is_unborn.any():
            x[torch.from_numpy(is_unborn)] = 0
        return x, torch.from_numpy(ages)

    def _names(self) -> ndarray:
        """The key of each question's row, or else its position."""
        key, rows = self.database.structure.keys.get(self.kind), self.seeds.numpy()
        if key is None:
            return rows
        ids = self.database.tables[self.kind].ids(key)
        names = ids.names.to_numpy()
        return (names if ids.is_unique else numpy.append(names.astype(object), ""))[ids.codes[rows]]

    def _first_labels(self, train: Tensor) -> tuple[ndarray, Labels]:
        """The rows of `kind` that are trained on, each with a label by which copies are found."""
        rows, firsts = numpy.unique(self.seeds[train].numpy(), return_index=True)
        chosen = spaced(numpy.arange(len(rows)))
        y = None if self.y is None else self.y[train[firsts[chosen]]]
        return rows[chosen], Labels(self.schema.of_role("target"), y)

    def _roles_and_types(self, name: str) -> tuple[dict[str, str], dict[str, str]]:
        database = self.database
        roles, types = database.structure.roles(name), dict(database.types.get(name, {}))
        is_list = len(database.tables[name]) <= _LISTED_ROWS and not database.dated_by(name)
        if (
            is_list
            and name != self.kind
            and roles.get(key := database.structure.keys.get(name, "")) == "key"
        ):
            types[key] = "category"
            del roles[key]
        return roles, types
