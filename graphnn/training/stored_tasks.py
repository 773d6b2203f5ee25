"""A fitted task as JSON, and back from each version of the model format."""

from dataclasses import asdict, replace
from typing import Any

from torch import Tensor

from graphnn.data.calibration import Calibration
from graphnn.data.known_nodes import KnownNodes
from graphnn.data.schema.column import columns_named
from graphnn.data.schema.description import Schema
from graphnn.data.seen import Seen
from graphnn.data.task import Task


def stored_task(task: Task) -> dict[str, Any]:
    """`asdict` would copy millions of ids one by one."""
    parts: dict[str, Any] = {
        "schema": asdict(task.schema),
        "seen": task.seen and vars(task.seen),
        "known_nodes": task.known_nodes and vars(task.known_nodes),
        "calibration": task.calibration and asdict(task.calibration),
    }
    if task.known_nodes and task.node_ids:  # they are the same ids
        parts["known_nodes"] = vars(task.known_nodes) | {"ids": None}
    return {name: value for name, value in vars(task).items() if name != "paths"} | parts


def restored_task(stored: dict[str, Any]) -> Task:
    known = stored["known_nodes"]
    parts: dict[str, Any] = {
        "schema": Schema.of(stored["schema"]),
        "seen": stored["seen"] and Seen(**stored["seen"]),
        "known_nodes": known and KnownNodes(**known | {"ids": known["ids"] or stored["node_ids"]}),
        "calibration": (found := stored.get("calibration")) and Calibration.of(found),
        "paths": (),
    }
    return Task(**stored | parts)


def task_of_format_1(stored: dict[str, Any], weights: dict[str, Tensor]) -> Task:
    """It had the features' names alone. A default model's scaling has the measurements' means."""
    task = Task(**stored)
    names = task.feature_names or []
    centres = (
        v for k, v in weights.items() if k.endswith("scaling.centre") and len(v) == len(names)
    )
    centre = next(centres, None)
    means = [None] * len(names) if centre is None else [mean or None for mean in centre.tolist()]
    return replace(task, schema=Schema(columns_named(names, means)))
