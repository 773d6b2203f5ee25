"""What is to be predicted from a data set, and how a model's outputs stand for it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from graphnn.data.calibration import Calibration, Odds
from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.known_nodes import KnownNodes, plain_ids
from graphnn.data.questions import Layout, Questions
from graphnn.data.schema.description import EdgeSchema, Schema
from graphnn.data.schema.spelling import listed
from graphnn.data.schema.targets import have_repeats
from graphnn.data.seen import Seen
from graphnn.graph.pairing import is_symmetric
from graphnn.runtime.transfers import sent

Data = GraphData | GraphSet | Questions


@dataclass(frozen=True)
class Task:
    """A fitted model keeps this as `model.fitted_task`, and is saved with it.

    There is either one target of classes, or a column per target. A column is a yes or no
    question, whose output is a logit, or a measurement, whose output is (y - mean) / scale.
    """

    level: str
    """ "node", "graph", "link", "typed node" or "row" """
    target_names: list[str]
    class_names: list[str] | None
    is_binary: list[bool]
    mean: list[float]
    scale: list[float]
    num_features: int
    feature_names: list[str] | None = None
    node_ids: list[Any] | None = field(default=None, repr=False)
    """The nodes that the model knows by id, where they had no features."""
    featurisation: str | None = None
    pools: bool = False
    """Whether the model gives a row per node, so that each graph's rows are averaged."""
    schema: Schema = field(default_factory=Schema)
    """The description of the training data, by which every later input is read."""
    seen: Seen | None = field(default=None, repr=False)
    """The rows that the model has been trained, validated and tested on."""
    known_nodes: KnownNodes | None = field(default=None, repr=False)
    """Those of an `IdNetwork`, where the features said too little."""
    paths: tuple[Path | str, ...] = field(default=(), compare=False, repr=False)
    """The files that the model came from, which nothing may replace. They are not saved."""
    fingerprints: list[str] = field(default_factory=list, repr=False)
    """Those of the training files, by which they are still known after loading."""
    rarer_class: int = 1
    """Of two, the one that counts as yes."""
    calibration: Calibration | None = field(default=None, repr=False)
    """What `predict` corrects probabilities by, and finds intervals from."""
    layout: Layout | None = field(default=None, repr=False)
    """How links, a typed graph or a database were read."""

    @staticmethod
    def of(data: Data) -> "Task":
        """The task that `data` sets, with targets not yet scaled."""
        y, class_names = labels(data), data.class_names
        if not y.is_floating_point():
            class_names = class_names or [*map(str, range(int(y.max()) + 1))]
            if len(class_names) < 2 or y.max() >= len(class_names):
                raise ValueError(
                    f"the labels need two classes or more, all among {listed(class_names)}"
                )
        if data.y is not None:
            _check_labels_differ(y)
        columns = y.shape[1] if y.is_floating_point() else 0
        names = data.target_names or ([f"y{at}" for at in range(columns)] if columns > 1 else ["y"])
        if len(names) != max(columns, 1):
            raise ValueError(f"there are {len(names)} target names for {columns or 1} target(s)")
        task = Task(
            level_of(data),
            [*names],
            None if columns else list(class_names or ()),
            are_flags(y) if columns else [],
            [0.0] * columns,
            [1.0] * columns,
            data.num_features or 1,
            featurisation=getattr(data, "featurisation", None),
            schema=data.schema,
        )
        if isinstance(data, GraphSet):
            return task
        if isinstance(data, Questions):
            features = task.schema.feature_names or None
            return replace(task, num_features=data.num_features, feature_names=features)
        if task.schema.edges is not None:
            edges = _as_they_are(task.schema.edges, data)
            task = replace(task, schema=replace(task.schema, edges=edges))
        if data.x is None:
            return replace(task, num_features=len(y), node_ids=plain_ids(data))
        return replace(task, feature_names=task.schema.feature_names or None)

    @property
    def ranks(self) -> bool:
        """Whether links are predicted as such, and not their labels."""
        return self.level == "link" and not self.schema.of_role("target")

    @property
    def inputs(self) -> list[Path | str]:
        return [*self.paths, *self.fingerprints]

    def scaled_to(self, y: Tensor) -> "Task":
        """With each measurement's mean and standard deviation in the training labels `y`."""
        if self.class_names:
            return self
        for name, is_empty in zip(self.target_names, y.isnan().all(0), strict=True):
            if is_empty:
                raise ValueError(f"no training row has a label for {name!r}")
        y, is_binary = y.cpu().double(), torch.tensor(self.is_binary, device="cpu")
        mean = y.nanmean(0)
        scale = (y - mean).square().nanmean(0).sqrt()
        scale = torch.where(is_binary | (scale == 0), 1, scale)
        return replace(self, mean=(mean * ~is_binary).tolist(), scale=scale.tolist())

    def class_shares(self, y: Tensor) -> Tensor | None:
        """[classes], among the labels `y`. A class without any has a small share."""
        if not self.class_names:
            return None
        counts = y.bincount(minlength=self.num_outputs) + 0.5
        return counts / counts.sum()

    def prior(self, y: Tensor) -> Tensor:
        """[num_outputs]: the best outputs for a model that knows only the training labels `y`."""
        if (shares := self.class_shares(y)) is not None:
            return shares.log() - shares.log().mean()
        yes = (y.nansum(0) + 0.5) / ((~y.isnan()).sum(0) + 1)
        return yes.logit().where(self.flags(y), 0)

    @property
    def num_outputs(self) -> int:
        return len(self.class_names or self.target_names)

    def checked(self, out: Tensor) -> Tensor:
        """A model's output as [rows, num_outputs]. One logit may stand for two classes."""
        out = out.unsqueeze(1) if out.dim() == 1 else out
        if out.shape[1:] == (1,) and len(self.class_names or ()) == 2:
            return pad(out, (1, 0))
        if out.shape[1:] != (self.num_outputs,):
            raise ValueError(
                f"the model gives shape {list(out.shape)}, but needs {self.num_outputs} "
                f"output(s) per {self.level}, for {listed(self.class_names or self.target_names)}"
            )
        return out

    def scaled(self, y: Tensor) -> Tensor:
        """Measurements [rows, T] as the model gives them. Flags stay as they are."""
        return (y - _like(y, self.mean)) / _like(y, self.scale)

    @property
    def odds(self) -> list[Odds]:
        """The correction of each yes or no answer, if it has been calibrated."""
        return self.calibration.odds if self.calibration else []

    def threshold(self, output: int) -> float:
        """The probability from which the answer of this output is yes."""
        return next((each.threshold for each in self.odds if each.output == output), 0.5)

    def decoded(self, out: Tensor) -> Tensor:
        """Probabilities, and measurements in the labels' units."""
        out = out.to(torch.promote_types(out.dtype, torch.float32))
        if self.class_names:
            return out.softmax(1)
        measured = out * _like(out, self.scale) + _like(out, self.mean)
        return out.sigmoid().where(self.flags(out), measured)

    def flags(self, like: Tensor) -> Tensor:
        """`is_binary`, on the device of `like`."""
        return sent(torch.tensor(self.is_binary, device="cpu"), like.device)


def _like(x: Tensor, numbers: list[float]) -> Tensor:
    return sent(torch.tensor(numbers, dtype=x.dtype, device="cpu"), x.device)


def level_of(data: Data) -> str:
    if isinstance(data, Questions):
        return data.level
    return "graph" if isinstance(data, GraphSet) else "node"


def count_rows(data: Data) -> int:
    return data.graph.num_dst if isinstance(data, GraphData) else len(data)


def labels(data: Data) -> Tensor:
    """Class numbers [rows] with -1 where missing, or floats [rows, T] with NaN where missing."""
    unit, rows, y = level_of(data), count_rows(data), data.y
    if y is None and unit == "link":  # each is a yes
        return torch.ones(rows, 1, device="cpu")
    if y is None:
        raise ValueError("the data has no labels; name their column with target= or targets=")
    y = torch.as_tensor(y)
    if y.shape[:1] != (rows,) or y.dim() > 2 or not y.numel():
        raise ValueError(f"y has shape {list(y.shape)}, but needs a row for each of {rows} {unit}s")
    y = y.detach().reshape(rows, -1)
    if y.is_floating_point() or y.dtype == torch.bool or y.shape[1] > 1:
        if (is_infinite := y.isinf().any(1)).any():
            raise ValueError(f"the label of {unit} {int(is_infinite.int().argmax())} is infinite")
        return y.to(torch.promote_types(y.dtype, torch.float32))
    if data.class_names is None and not _are_class_numbers(y):
        raise ValueError("integer labels are classes, from 0 up; give measurements as floats")
    return y.squeeze(1).long().clamp(min=-1)


def _as_they_are(edges: EdgeSchema, data: GraphData) -> EdgeSchema:
    """The file may have listed each edge both ways, or the graph may have been edited since."""
    if not (data.graph.num_edges and is_symmetric(data.graph)):
        edges = replace(edges, direction="directed")
    elif edges.direction == "directed":
        edges = replace(edges, direction="symmetric")
    return replace(
        edges, weight=None if data.edge_weight is None else edges.weight or "edge_weight"
    )


def _check_labels_differ(y: Tensor) -> None:
    """A model that has seen one answer would score perfectly."""
    columns = y.reshape(len(y), -1).T
    found = [column[known].unique() for column, known in zip(columns, is_known(y).T, strict=True)]
    if all(len(values) == 1 for values in found):
        hint = "an empty cell" if y.is_floating_point() else "-1"
        raise ValueError(
            f"every label is {float(found[0][0]):g}; {hint} means that there is no label"
        )


def _are_class_numbers(y: Tensor) -> bool:
    is_in_range = y.max() < max(len(y), 100) and not ((y < -1) & (y != -100)).any()
    return bool(is_in_range) and have_repeats(*y[y >= 0].unique(return_counts=True))


def task_of(model: torch.nn.Module) -> Task:
    task = getattr(model, "fitted_task", None)
    if task is None:
        raise ValueError("this model has not been through graphnn.fit; call it directly instead")
    return task


def are_flags(y: Tensor) -> list[bool]:
    """For each column of the floats `y` [rows, T], whether its labels are all 0 and 1."""
    return ((y == 0) | (y == 1) | y.isnan()).all(0).tolist()


def is_known(y: Tensor) -> Tensor:
    """[rows, T]: which of these labels are there."""
    return ~y.isnan() if y.is_floating_point() else (y >= 0).unsqueeze(1)
