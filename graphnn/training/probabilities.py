"""Probabilities that come true as often as they say, and the thresholds between yes and no."""

import math

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.calibration import Odds
from graphnn.data.task import Task
from graphnn.training import scores
from graphnn.training.objective import Objective

_SLOPE_SPREAD, _SHIFT_SPREAD = 0.3, 0.5  # of their priors, which a few rows then hardly move
_LEAST = 1e-12  # probability, and so the largest logit


def fitted_odds(
    objective: Objective, predicted: Tensor, rows: Tensor, metric: scores.Metric
) -> list[Odds]:
    """Platt's scaling, for each yes or no target, from the `predicted` validation `rows`."""
    from scipy.special import expit

    task, found = objective.task, []
    for target in scores.targets(task, predicted, objective.y[rows], None):
        if not (task.num_outputs == 2 if target.output is None else task.is_binary[target.output]):
            continue
        output, truth, guess = scores.yes_or_no(task, target)
        logits = torch.from_numpy(guess).logit(_LEAST).numpy()
        slope, shift = 1.0, -_log_weight(objective, output)
        threshold = 0.5
        if truth.min() < truth.max():
            slope, shift = _platt(logits, truth, shift)
            aim = str(metric) if metric in scores.AT_THRESHOLD else "f1"
            threshold = scores.best_threshold(truth, expit(slope * logits + shift), aim)
        found.append(Odds(output, slope, shift, threshold))
    return found


def calibrated(task: Task, predicted: Tensor) -> Tensor:
    """`predicted` [..., outputs], with each yes or no answer's probability corrected."""
    out = predicted.clone()
    for odds in task.odds:
        yes = predicted[..., odds.output].double()
        if task.class_names:  # each class's probability is exact where it is small
            no = predicted[..., 1 - odds.output].double()
            logits = yes.clamp(min=_LEAST).log() - no.clamp(min=_LEAST).log()
            out[..., 1 - odds.output] = (-odds.slope * logits - odds.shift).sigmoid()
        else:
            logits = yes.logit(_LEAST)
        out[..., odds.output] = (odds.slope * logits + odds.shift).sigmoid()
    return out


def _log_weight(objective: Objective, output: int) -> float:
    """By so much a class weight has raised the logit of yes."""
    weights = objective.weights
    if weights is None:
        return 0.0
    no, yes = (weights[1 - output], weights[output]) if weights.dim() == 1 else weights[:, output]
    return math.log(yes / no)


def _platt(logits: ndarray, truth: ndarray, usual_shift: float) -> tuple[float, float]:
    """The slope stays above 0, so that no ranking changes."""
    from scipy.optimize import minimize

    def loss(point: ndarray) -> float:
        log_slope, shift = point
        new = math.exp(log_slope) * logits + shift
        prior = (log_slope / _SLOPE_SPREAD) ** 2 + ((shift - usual_shift) / _SHIFT_SPREAD) ** 2
        return (numpy.logaddexp(0, new) - truth * new).sum() + prior / 2

    log_slope, shift = minimize(loss, [0.0, usual_shift], bounds=[(-5, 5), (None, None)]).x
    return math.exp(log_slope), float(shift)
