"""The task of a model that is fitted again. Its weights keep their meaning."""

import re
import warnings
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy
import torch
from torch import Tensor

from graphnn.data.conforming import conformed
from graphnn.data.molecules import Molecules
from graphnn.data.schema.cells import Cells, is_same_unit
from graphnn.data.schema.column import Column
from graphnn.data.schema.description import Schema
from graphnn.data.schema.kinds import kind_of
from graphnn.data.schema.spelling import listed, name_key, quoted
from graphnn.data.task import Data, Task, are_flags, labels, level_of

_IS_UNNAMED = re.compile(r"y\d*|column \d+").fullmatch
_SIMILAR = 10  # times the old scale
_COPY, _FEW_ROWS = 0.9999, 10  # a correlation, and the rows among which it could be chance


def continued(earlier: Task, data: Data) -> tuple[Task, Data]:
    """`data` as the model reads it, with its labels in the order of the model's outputs."""
    if earlier.level != level_of(data):
        return replace(Task.of(data), paths=earlier.paths, fingerprints=earlier.fingerprints), data
    if earlier.level == "link" and earlier.ranks != (data.y is None):
        raise ValueError("one model cannot predict both links and their labels; build a new one")
    if isinstance(data, Molecules):
        taken = {name_key(column.name) for column in earlier.schema.of_role("feature")}
        if more := [
            c.name for c in data.schema.of_role("feature") if name_key(c.name) not in taken
        ]:
            raise ValueError(
                f"the model was fitted without {listed(more)}, and has no input for it"
            )
    read = data.schema
    data, targets = copy(conformed(data, earlier)), read.of_role("target")
    _check_inputs_hide_labels(earlier, read, data)
    if earlier.ranks:
        return earlier, data
    if earlier.class_names:
        if _relabel_classes(earlier, data):
            return replace(earlier, class_names=[*data.class_names]), data  # type: ignore[misc]
    elif _relabel_measurements(earlier, data, targets):
        return _with_new_names(earlier, data), data
    new = Task.of(data)
    kept = ("target_names", "class_names", "is_binary", "mean", "scale")
    task = replace(earlier, **{name: getattr(new, name) for name in kept})
    return replace(task, schema=earlier.schema.with_role("target", targets)), data


def _check_inputs_hide_labels(earlier: Task, read: Schema, data: Data) -> None:
    """A column that the model takes may be the new target, or a copy of it."""
    copies = [column for column in read.columns if "of the target" in column.note]
    giving = {name_key(column.name) for column in (*read.of_role("target"), *copies)}
    features = earlier.schema.of_role("feature")
    leaks = [column.name for column in features if name_key(column.name) in giving]
    conditions, y = getattr(data, "conditions", None), labels(data)
    if conditions is not None and y.is_floating_point():
        for label in y.cpu().T:
            table = torch.cat([label[None], conditions.T])[:, ~label.isnan()]
            is_copy = (table.corrcoef()[0, 1:].abs() > _COPY) & (table.shape[1] > _FEW_ROWS)
            leaks += compress(earlier.schema.feature_names, is_copy.tolist())
    if leaks:
        raise ValueError(
            f"the model takes {quoted(leaks[0])} as a feature, which would give these labels away"
        )


def rescaled(task: Task, earlier: Task | None, y: Tensor) -> Task:
    """Scaled to the training labels `y`, but for outputs that go on meaning what they did."""
    if earlier is None or len(task.mean) != len(earlier.mean) or task.level != earlier.level:
        return task.scaled_to(y)
    mean, scale = [*earlier.mean], [*earlier.scale]
    for at, name in enumerate(task.target_names[: len(mean)]):
        is_same_kind = task.is_binary[at] == earlier.is_binary[at]
        if is_same_kind and name == earlier.target_names[at]:
            continue
        own = replace(task, target_names=[name], is_binary=[task.is_binary[at]]).scaled_to(
            y[:, [at]]
        )
        is_near = abs(own.mean[0] - mean[at]) < _SIMILAR * scale[at]
        is_similar = is_near and _SIMILAR**-2 < own.scale[0] / scale[at] < _SIMILAR
        if not (is_same_kind and is_similar):  # another quantity, which needs its own scale
            mean[at], scale[at] = own.mean[0], own.scale[0]
    return replace(task, mean=mean, scale=scale)


def _relabel_classes(earlier: Task, data: Any) -> bool:
    """Number the classes as before, with new ones last. False if they are other classes."""
    names, y = [*(earlier.class_names or ())], labels(data)
    if y.shape[1:] > (1,):
        return False
    if data.class_names is None and not y.is_floating_point():  # they are positions already
        data.class_names = [*names, *map(str, range(len(names), int(y.max()) + 1))]
        return True
    marks = earlier.schema.of_role("target")
    column = replace(marks[0] if marks else Column("y", "target"), categories=tuple(names))
    cells = _as_cells(data, y)
    places, new = column.classify(cells)
    if (places < 0).all() or (new and y.is_floating_point()):
        name = (data.target_names or ["y"])[0]
        if _IS_UNNAMED(name) or name_key(name) == name_key(earlier.target_names[0]):
            raise ValueError(
                f"the model has learned the classes {listed(names)}, not {listed(new)}; use those "
                "names, or give the target another name"
            )
        return False
    if new:
        warnings.warn(
            f"{listed(new)} is a new class, for which the model needs an output", stacklevel=4
        )
    places = replace(column, categories=(*names, *sorted(new))).classify(cells)[0]
    data.y, data.class_names = torch.from_numpy(places), names + sorted(new)
    return True


def _relabel_measurements(earlier: Task, data: Any, targets: list[Column]) -> bool:
    """Put each column of labels where its output is. False if they do not fit the outputs."""
    y = labels(data).cpu()
    if not y.is_floating_point():  # a few whole numbers have been taken for classes
        cells = _as_cells(data, y)
        if kind_of(cells) not in ("number", "flag") or (
            data.class_names is None and not any(earlier.is_binary[:1])
        ):
            return False
        y = torch.tensor(cells.numbers(allows_truth=True), dtype=torch.get_default_dtype())[:, None]
    names = [*data.target_names] if data.target_names else ["y"] * y.shape[1]
    places = {name_key(name): at for at, name in enumerate(earlier.target_names)}
    found = [None if _IS_UNNAMED(name) else places.get(name_key(name)) for name in names]
    if None in found and len(names) != len(places):
        return False
    free = iter(sorted(set(range(len(earlier.target_names))) - set(found)))
    found = [next(free) if at is None else at for at in found]
    _check_units(earlier, targets)
    data.y, data.class_names = y.new_full((len(y), len(earlier.target_names)), torch.nan), None
    data.y[:, found] = y
    data.target_names = [*earlier.target_names]
    for at, name in zip(found, names, strict=True):
        if not _IS_UNNAMED(name) and name_key(name) not in places:
            data.target_names[at] = name
    return True


def _with_new_names(earlier: Task, data: Any) -> Task:
    """A measurement stays one under the same name, even if its new labels are all 0 and 1."""
    columns = zip(
        are_flags(data.y), earlier.is_binary, data.target_names, earlier.target_names, strict=True
    )
    is_binary = [is_flag and (was_flag or name != old) for is_flag, was_flag, name, old in columns]
    task = replace(earlier, target_names=data.target_names, is_binary=is_binary)
    if data.target_names == earlier.target_names:
        return task
    return replace(task, schema=earlier.schema.with_role("target", data.schema.of_role("target")))


def _check_units(earlier: Task, targets: list[Column]) -> None:
    units = {name_key(column.name): column.unit for column in earlier.schema.of_role("target")}
    for column in targets:
        unit = units.get(name_key(column.name))
        if unit and column.unit and not is_same_unit(unit, column.unit):
            raise ValueError(
                f"{column.name!r} is in {column.unit!r}, but the model has learned it in {unit!r}"
            )


def _as_cells(data: Any, y: Tensor) -> Cells:
    import pandas

    values = y.flatten().numpy(force=True)
    if data.class_names is not None and not y.is_floating_point():
        values = numpy.array([*map(str, data.class_names), ""], object)[values]
    elif not y.is_floating_point():
        values = numpy.where(values < 0, numpy.nan, values)
    else:
        values = values.astype(str).astype(float)  # 0.1, not 0.100000001
    return Cells(pandas.Series(values), "y", "the labels")
