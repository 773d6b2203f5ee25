"""The training of a forest, which has one epoch and no gradients."""

from typing import Any

import torch
from torch.nn.functional import one_hot

from graphnn.data.splits import Split
from graphnn.training.judging import Judge
from graphnn.training.objective import Objective
from graphnn.training.report import History
from graphnn.training.scores import Metric


@torch.no_grad()
def grow(
    feed: Any, objective: Objective, metric: Metric, split: Split, history: History, seed: int
) -> None:
    """Grows `feed`'s `DescriptorForest`, and finishes its `history`."""
    task, rows, judge = objective.task, split[0], Judge(objective, metric, split, None)
    if task.class_names:
        y = one_hot(objective.y[rows], task.num_outputs).double()
        kinds = torch.full((task.num_outputs,), 2, device="cpu")
    else:
        y, kinds = task.scaled(objective.y[rows]).double(), task.flags(objective.y)
    feed.caller.model.grow(feed.inputs(rows).x, y, kinds, seed)
    history.best_score = judge.score(feed.outputs(judge.rows).cpu())
    train_loss = objective.total(feed.outputs(rows).cpu(), rows) / objective.count(rows)
    history.train_loss, history.val_loss = [float(train_loss)], history.best_score[-1:]
    history.is_finished = True
