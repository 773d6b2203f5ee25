"""Scores that do not hang on one split."""

import statistics
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.coercion import as_data
from graphnn.data.questions import Questions
from graphnn.data.task import Data, Task, labels, task_of
from graphnn.training.fitting import fit
from graphnn.training.outputs import Outputs
from graphnn.training.prediction import ready
from graphnn.training.probabilities import calibrated
from graphnn.training.report import Report
from graphnn.training.scores import Scores, averaged
from graphnn.training.structured_splits import in_folds


@dataclass(repr=False)
class CrossValidation:
    """What `cross_validate` found.

    Attributes:
        reports: that of each fold.
        predicted: [rows, outputs], each from the fold that tested it, or else NaN.
    """

    reports: list[Report]
    predicted: Tensor

    @property
    def test(self) -> Scores:
        """The mean of each test score over the folds."""
        return averaged({str(at): report.test for at, report in enumerate(self.reports)})

    @property
    def spread(self) -> Scores:
        """Its standard deviation, over the folds that could give it."""
        found = {
            name: [s for report in self.reports if (s := report.test.get(name, torch.nan)) == s]
            for name in self.test
        }
        return {n: statistics.stdev(s) if len(s) > 1 else torch.nan for n, s in found.items()}

    def __repr__(self) -> str:
        scores = (
            f"{name} {mean:.4g} +- {self.spread[name]:.2g}" for name, mean in self.test.items()
        )
        return f"test in {len(self.reports)} folds: {', '.join(scores)}"


def cross_validate(
    model: Module,
    data: Any,
    folds: int = 5,
    *,
    split: str | None = None,
    time: Any = None,
    groups: Any = None,
    seed: int = 0,
    **options: Any,
) -> CrossValidation:
    """Fit a copy of the untrained `model` for each fold. `model` itself stays as it is.

    A fold stops by a tenth of its other rows, and is scored once. Repeats of a molecule or graph
    are never on both sides. Any masks of the data are ignored.

    Args:
        split: "random" or "scaffold".
        time: a column, as for `fit`. Each fold then tests a period after all that it learned from.
        groups: a column whose equal cells stay in one fold.
        options: the others of `fit`.
    """
    if not isinstance(model, Module):
        raise TypeError(f"cross_validate takes a model first, not {type(model).__name__}")
    if not (isinstance(folds, int) and folds >= 2):
        raise ValueError(f"folds must be a whole number of at least 2, not {folds!r}")
    if any("fitted_task" in vars(part) for part in model.modules()):
        raise ValueError("this model has been fitted, and may know the test rows; build a new one")
    if "checkpoint" in options:
        raise ValueError("a checkpoint holds one fit, so cross_validate takes none")
    data, reports, predicted = as_data(data), [], None
    for parts in [*in_folds(data, folds, split, time, groups, seed)]:
        own, tested = deepcopy(model), parts[2]
        reports.append(fit(own, data, split=parts, seed=seed, **options))
        task = task_of(own)
        found = calibrated(
            task, Outputs(task, _as_fitted(data, task, reports[-1]), tested).mean(own)
        )[:, : task.num_outputs]
        if predicted is None:
            predicted = found.new_full((len(labels(data)), found.shape[1]), torch.nan)
        predicted[tested] = found
    assert predicted is not None
    return CrossValidation(reports, predicted)


def _as_fitted(data: Data, task: Task, report: Report) -> Data:
    data = ready(data, task)[0]
    return data.split_into(report.split) if isinstance(data, Questions) else data
