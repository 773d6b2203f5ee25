"""From a model and labelled data to a trained model and its scores."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.coercion import as_data
from graphnn.data.extras import node_fields
from graphnn.data.graph_data import GraphData
from graphnn.data.inputs import check_finite
from graphnn.data.known_nodes import KnownNodes
from graphnn.data.questions import Questions
from graphnn.data.readers.files import PathLike
from graphnn.data.seen import TRAIN, RowKeys, Seen
from graphnn.data.task import Data, Task, labels
from graphnn.training import workers
from graphnn.training.calling import Caller
from graphnn.training.checkpoints import Checkpoint
from graphnn.training.conclusion import concluded, thresholds_of
from graphnn.training.continuing import continued, rescaled
from graphnn.training.job import Job
from graphnn.training.link_scores import Contrast
from graphnn.training.objective import ClassWeight, Loss, Objective
from graphnn.training.partition import partition, usable_rows
from graphnn.training.placement import Device, chosen_device, device_of, narrow_type, narrowed_to
from graphnn.training.report import Report
from graphnn.training.scores import Metric, averaged, check_metric
from graphnn.training.structured_splits import split_by


def fit(
    model: Module,
    data: Any,
    *,
    split: Any = None,
    time: Any = None,
    groups: Any = None,
    loss: Loss = None,
    metric: Metric = None,
    class_weight: ClassWeight = None,
    time_limit: float | None = None,
    seed: int = 0,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    patience: int | None = None,
    fanouts: Sequence[int] | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    device: Device = None,
    precision: str | None = None,
) -> Report:
    """Train `model`, keep its best epoch on the validation rows, and test it once.

    It is left in evaluation mode, with the `fitted_task` that `predict` and `save` need. Under
    `torchrun`, the processes share each batch.

    A model that is fitted again reads the data as it did before. Rows stay in the part that they
    were in, so that no score comes from a row that it has learned from.

    Args:
        data: molecules, a set of graphs, one plain or typed graph with labelled nodes, links, or a
            database's task; ours or PyG's.
        split: "random", "scaffold", three shares, or three lists of rows or masks. By default the
            data's own masks, or else 80%, 10% and 10%: by any times, or else at random.
        time: a column's name, or a date or number for each row. The newest rows are held out.
        groups: the same, for rows that must stay in one part. With either, `split` gives shares.
        loss: "mse", "mae" or "huber" for measurements; or a function of the outputs and the labels,
            such as torch's. It gets logits and scaled measurements, and no missing label.
        metric: the score that picks the epoch, the members and any threshold: a name from `Report`,
            or a function of the labels and the predictions, as in scikit-learn.
        class_weight: "balanced", or a weight for each class, in a list or by name.
        time_limit: seconds for the training. The result then depends on the machine's speed.
        seed: fixes the split, the order of the batches, sampling and dropout.
        epochs, batch_size, lr, weight_decay: by default those that suit the kind of data.
        patience: how many epochs without a gain on validation end the training.
        fanouts: samples a graph's neighbourhoods, as in `NeighborLoader`. By default that happens
            if the graph is too large for a full batch; with `()` it never does.
        checkpoint: a file that keeps the progress. The same call goes on from it after a kill.
        resume: goes on from the checkpoint even if the model has other initial weights, or
            code that differs but gives the same outputs.
        device: where the model is moved, trained and left; by default where it is. Under
            `torchrun`, "cuda" is each process's own GPU.
        precision: "bf16" runs the model under autocast. Its weights and the loss stay in float32.
    """
    start = perf_counter()
    if not isinstance(model, Module):
        raise TypeError(f"fit takes a model and then the data, not {type(model).__name__} first")
    data = as_data(data)
    dtype = narrow_type(model, precision)
    if device is not None:
        model.to(chosen_device(model, device))
    device = device_of(model)
    workers.join(device)
    earlier = getattr(model, "fitted_task", None)
    task, data = continued(earlier, data) if earlier else (_first_task(model, data), data)
    check_finite(data)
    y = labels(data).cpu()
    if task.ranks and any(option is not None for option in (loss, metric, class_weight)):
        raise ValueError("loss=, metric= and class_weight= are for links with labels")
    check_metric(task, metric)
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"time_limit must be a number of seconds above 0, not {time_limit!r}")
    if time is not None or groups is not None:
        split = split_by(data, split, time, groups, seed)
    keys, seen = RowKeys(data, usable_rows(data, y)), _seen_by(model)
    earlier_parts = keys.parts_in(seen)
    parts = workers.from_first(partition(data, y, split, seed, earlier_parts, keys))
    task = rescaled(task, earlier, y[parts[0]])
    task = replace(
        task,
        calibration=None,
        rarer_class=_rarer_class(task, y[parts[0]]),
        seen=Seen.union([seen, keys.of(parts)]),
        paths=(*task.paths, *data.source.paths),
        fingerprints=sorted({*task.fingerprints, *data.source.fingerprints()}),
    )
    if isinstance(data, Questions):
        layout = task.layout or data.layout(parts[0])
        layout = layout if fanouts is None else layout | {"fanouts": [*fanouts]}
        task, data = replace(task, layout=layout), data.read_as(layout).split_into(parts)
    objective = (Contrast if task.ranks else Objective)(
        task, y, _sides(data, y), parts[0], loss, class_weight
    )
    given = {
        "epochs": epochs,
        "batch_size": batch_size,
        "lr": lr,
        "weight_decay": weight_decay,
        "patience": patience,
    }
    with torch.random.fork_rng([device] * (device.type == "cuda")), torch.enable_grad():
        torch.manual_seed(seed)
        job = Job(model, data, objective, metric, parts, fanouts, given, seed, progress)
        job.probe()
        identity = job.identity(precision) if checkpoint else None
        with Checkpoint(checkpoint, model, identity, resume) as state, narrowed_to(dtype):
            job.train(state, earlier is None, (time_limit or math.inf) - (perf_counter() - start))
    model.eval()

    # Validation rows that were once trained on served to stop by, but show no fair error.
    is_fair = not (earlier_parts[parts[1]] == TRAIN).any()
    with narrowed_to(dtype):
        val, test = concluded(job, is_fair)
    return Report(
        averaged(val),
        averaged(test),
        test,
        parts,
        state.histories,
        perf_counter() - start,
        job.sampled_with,
        thresholds_of(job.task),
    )


def _sides(data: Data, y: Tensor) -> Tensor | None:
    bounds = getattr(data, "bounds", None)
    return bounds.sides_for(y) if bounds and y.is_floating_point() else None


def _rarer_class(task: Task, y: Tensor) -> int:
    is_first_rarer = len(task.class_names or ()) == 2 and (y == 0).sum() < (y == 1).sum()
    return 0 if is_first_rarer else 1


def _first_task(model: Module, data: Data) -> Task:
    task = Task.of(data)
    if not isinstance(data, GraphData) or data.x is not None:
        return task
    if Caller(model, task).reads(data.extras) and node_fields(data.extras, data.graph):
        return replace(task, num_features=0, node_ids=None)  # such as `pos`, in their place
    return replace(task, known_nodes=KnownNodes.of(data))


def _seen_by(model: Module) -> Seen:
    """By the model, or by any part of it that has been fitted alone."""
    tasks = [vars(part)["fitted_task"] for part in model.modules() if "fitted_task" in vars(part)]
    if any(task.seen is None for task in tasks):
        warnings.warn(
            "this model's file does not say which rows it was trained on; unless you give the "
            "same split as then, the scores may flatter it",
            stacklevel=3,
        )
    return Seen.union([task.seen for task in tasks if task.seen])
