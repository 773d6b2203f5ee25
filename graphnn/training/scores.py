"""Scores of predictions, in the labels' units."""

import math
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy
from numpy import ndarray
from torch import Tensor

from graphnn.data.schema.spelling import listed
from graphnn.data.task import Task

Scores = dict[str, float]
Metric = str | Callable[[ndarray, ndarray], float] | None

ERRORS = ("rmse", "mae")
"""For these, lower is better."""
AT_THRESHOLD = ("f1", "mcc", "balanced_accuracy")
_OF_MEASUREMENTS = (*ERRORS, "r2")
_OF_FLAGS = ("roc_auc", "pr_auc", "accuracy", *AT_THRESHOLD)
_OF_CLASSES = ("accuracy", "macro_f1", "balanced_accuracy", "mcc")


class Target(NamedTuple):
    """One target's labels that are there, and their predictions."""

    name: str
    output: int | None  # None for classes
    truth: ndarray
    guess: ndarray
    sides: ndarray | None


def targets(task: Task, predicted: Tensor, y: Tensor, sides: Tensor | None) -> Iterator[Target]:
    guesses, truths = predicted.double().numpy(force=True), y.numpy(force=True)
    if task.class_names:
        if len(y):
            yield Target(task.target_names[0], None, truths, guesses, None)
        return
    for at, name in enumerate(task.target_names):
        if (known := ~numpy.isnan(truths[:, at])).any():
            own_sides = None if sides is None else sides.numpy()[known, at]
            yield Target(name, at, truths[known, at], guesses[known, at], own_sides)


def name_of(metric: object) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def check_metric(task: Task, metric: Metric) -> None:
    names = _names(task, None) if task.class_names else ()
    for output in range(len(task.is_binary)):
        names += _names(task, output)
    if not (metric is None or callable(metric) or metric in names):
        choices = listed([*dict.fromkeys(names)], 12)
        raise ValueError(f"for these labels, metric is a function or {choices}, not {metric!r}")


def scores_by_target(
    task: Task, predicted: Tensor, y: Tensor, sides: Tensor | None = None, metric: Metric = None
) -> dict[str, Scores]:
    """A score that the labels cannot give, such as ROC-AUC with one class, is NaN."""
    found = {}
    for target in targets(task, predicted, y, sides):
        asked: list[Metric] = [
            *_names(task, target.output),
            *([metric] if callable(metric) else []),
        ]
        found[target.name] = {name_of(each): _score(task, target, each) for each in asked}
        if target.sides is not None and (is_bound := target.sides != 0).any():
            is_met = target.sides * (target.guess - target.truth) >= 0
            found[target.name]["bounds_met"] = float(is_met[is_bound].mean())
    return found


def shortfall(
    task: Task, predicted: Tensor, y: Tensor, sides: Tensor | None, metric: Metric
) -> float:
    """The `metric`, turned so that lower is better, or 0 if these labels cannot give it.

    A yes or no answer is scored at its best threshold, since none has been chosen yet.
    """
    scores = {}
    for target in targets(task, predicted, y, sides):
        if callable(metric) or metric in _names(task, target.output):
            score = _score(task, target, metric, is_open=True)
            scores[target.name] = {
                "": score if _is_an_error(task, target, metric, score) else -score
            }
    mean = averaged(scores).get("", math.nan)
    return 0.0 if math.isnan(mean) else mean


def _is_an_error(task: Task, target: Target, metric: Metric, score: float) -> bool:
    """Whether lower is better. A function shows that by its score of perfect predictions."""
    if not callable(metric):
        return metric in ERRORS
    truth = target.truth
    perfect = truth * 1.0 if target.output is not None else numpy.eye(task.num_outputs)[truth]
    best = _score(task, target._replace(guess=perfect), metric)
    return best < score or best == score == 0


def averaged(by_target: dict[str, Scores]) -> Scores:
    values: dict[str, list[float]] = {}
    for scores in by_target.values():
        for name, score in scores.items():
            values.setdefault(name, []).extend([score] * (not math.isnan(score)))
    return {name: statistics.fmean(found or [math.nan]) for name, found in values.items()}


def best_threshold(truth: ndarray, guess: ndarray, metric: str) -> float:
    """For one of `AT_THRESHOLD`. It lies half way between two of the guesses."""
    from sklearn.metrics import roc_curve

    false_share, true_share, cuts = roc_curve(truth, guess, drop_intermediate=False)
    yes, no = truth.sum(), len(truth) - truth.sum()
    hits, false_alarms = true_share * yes, false_share * no
    said_yes = hits + false_alarms
    by_metric = {
        "f1": hits / (said_yes + yes),
        "balanced_accuracy": true_share - false_share,
        "mcc": (true_share - false_share) / (said_yes * (len(truth) - said_yes)).clip(1e-9) ** 0.5,
    }
    best = 1 + int(by_metric[metric][1:].argmax())  # the first cut lies above every guess
    return float(cuts[best : best + 2].mean())


def yes_or_no(task: Task, target: Target) -> tuple[int, ndarray, ndarray]:
    """The output that says yes, the labels as 0 and 1, and the probabilities of 1."""
    if target.output is not None:
        return target.output, target.truth, target.guess
    return (
        task.rarer_class,
        1 * (target.truth == task.rarer_class),
        target.guess[:, task.rarer_class],
    )


def _users_score(task: Task, target: Target, metric: Callable[[ndarray, ndarray], float]) -> float:
    """scikit-learn's take probabilities, of two classes the second's; or else only answers."""
    truth, guess = target.truth, target.guess
    if target.output is not None and not task.is_binary[target.output]:
        return float(metric(truth, guess))
    chances = guess[:, 1] if guess.shape[1:] == (2,) else guess
    try:
        return float(metric(truth, chances))
    except ValueError:
        return float(metric(truth, guess.argmax(1) if guess.ndim == 2 else 1.0 * (guess > 0.5)))


def _names(task: Task, output: int | None) -> tuple[str, ...]:
    if output is not None:
        return _OF_FLAGS if task.is_binary[output] else _OF_MEASUREMENTS
    return (
        ("accuracy", "macro_f1", *_OF_FLAGS[:2], *AT_THRESHOLD)
        if task.num_outputs == 2
        else _OF_CLASSES
    )


def _score(task: Task, target: Target, metric: Metric, is_open: bool = False) -> float:
    truth, guess = target.truth, target.guess
    if target.sides is not None:  # a bound says too little to give an error
        truth, guess = truth[target.sides == 0], guess[target.sides == 0]
    if len(truth) < (2 if metric == "r2" else 1):
        return math.nan
    if callable(metric):
        return _users_score(task, target._replace(truth=truth, guess=guess), metric)
    is_of_many = target.output is None and task.num_outputs > 2
    if metric in ("accuracy", "macro_f1") or is_of_many:
        guess = guess.argmax(1) if target.output is None else guess > 0.5
    elif metric not in _OF_MEASUREMENTS:
        output, truth, guess = yes_or_no(task, target)
        if truth.min() == truth.max():
            return math.nan
        if metric in AT_THRESHOLD:
            threshold = best_threshold(truth, guess, metric) if is_open else task.threshold(output)
            guess = guess >= threshold
    if metric == "mcc" and len(numpy.unique(numpy.append(truth, guess))) < 2:
        return math.nan
    return float(_functions()[metric or ""](truth, guess))


def _functions() -> dict[str, Callable[[ndarray, ndarray], float]]:
    from sklearn import metrics

    return {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
        "roc_auc": metrics.roc_auc_score,
        "pr_auc": metrics.average_precision_score,
        "accuracy": metrics.accuracy_score,
        "macro_f1": lambda a, b: metrics.f1_score(a, b, average="macro"),
        "f1": metrics.f1_score,
        "mcc": metrics.matthews_corrcoef,
        "balanced_accuracy": lambda a, b: metrics.recall_score(
            a, b, labels=numpy.unique(a), average="macro"
        ),
    }
