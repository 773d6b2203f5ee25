"""After the training: the model is calibrated on the validation rows, and then tested."""

from dataclasses import replace

import torch

from graphnn.data.calibration import Calibration
from graphnn.data.task import Task
from graphnn.training.intervals import fitted_errors
from graphnn.training.job import Job
from graphnn.training.outputs import by_member
from graphnn.training.probabilities import calibrated, fitted_odds
from graphnn.training.scores import Scores, scores_by_target


def concluded(job: Job, is_fair: bool) -> tuple[dict[str, Scores], dict[str, Scores]]:
    """The scores of each target in validation and in the test. The first need to be `is_fair`."""
    objective, (_, val, test) = job.objective, job.parts
    objective.task = job.task
    held_out = torch.cat([val, test])
    predicted = by_member(job.model, job.task, job.data, held_out, is_shared=True).mean(0)
    on_val, on_test = predicted.tensor_split([len(val)])
    if is_fair:
        odds = fitted_odds(objective, on_val, val, job.metric)
        errors = fitted_errors(job.model, objective, job.data, job.parts, on_val)
        job.adopt(replace(job.task, calibration=Calibration(odds, *errors)))

    def scores(guesses: torch.Tensor, rows: torch.Tensor) -> dict[str, Scores]:
        sides = None if objective.sides is None else objective.sides[rows]
        return scores_by_target(
            job.task, calibrated(job.task, guesses), job.y[rows], sides, job.metric
        )

    return scores(on_val, val) if is_fair else {}, scores(on_test, test)


def thresholds_of(task: Task) -> dict[str, float]:
    names = task.class_names or task.target_names
    odds = task.calibration.odds if task.calibration else []
    return {str(names[each.output]): each.threshold for each in odds}
