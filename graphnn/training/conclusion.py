"""After the training: the model is calibrated on the validation rows, and then tested."""

from dataclasses import replace

from graphnn.data.calibration import Calibration
from graphnn.data.linking.links import Links
from graphnn.data.task import Task
from graphnn.training.intervals import fitted_errors
from graphnn.training.job import Job
from graphnn.training.link_scores import link_scores
from graphnn.training.outputs import Outputs
from graphnn.training.probabilities import calibrated, fitted_odds
from graphnn.training.scores import Scores, scores_by_target


def concluded(job: Job, is_fair: bool) -> tuple[dict[str, Scores], dict[str, Scores]]:
    """The scores of each target in validation and in the test. The first need to be `is_fair`."""
    model, objective, (train, *held_out) = job.model, job.objective, job.parts
    objective.task = job.task
    if isinstance(job.data, Links) and job.task.ranks:
        val, test = (link_scores(model, job.task, job.data, rows) for rows in held_out)
        return val if is_fair else {}, test
    on_val, on_test = (Outputs(job.task, job.data, rows, is_shared=True) for rows in held_out)
    if is_fair:
        odds = fitted_odds(objective, on_val.mean(model), on_val.rows, job.metric)
        errors = fitted_errors(model, objective, train, on_val)
        job.adopt(replace(job.task, calibration=Calibration(odds, *errors)))

    def scores(outputs: Outputs) -> dict[str, Scores]:
        predicted = calibrated(job.task, outputs.mean(model))
        return scores_by_target(job.task, predicted, *objective.labels_of(outputs.rows), job.metric)

    return scores(on_val) if is_fair else {}, scores(on_test)


def thresholds_of(task: Task) -> dict[str, float]:
    names = task.class_names or task.target_names
    return {str(names[each.output]): each.threshold for each in task.odds}
