"""What `fit` found."""

import math
import statistics
from dataclasses import dataclass, field

import numpy
from torch import Tensor

from graphnn.data.splits import Split
from graphnn.data.task import Task
from graphnn.runtime import html

Scores = dict[str, float]


@dataclass
class History:
    """One model's losses in each epoch. Its weights are those of `best_epoch`, counted from 0."""

    name: str
    train_loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    best_epoch: int = 0
    best_score: list[float] = field(default_factory=lambda: [math.inf])
    is_finished: bool = False
    is_used: bool = True
    """False for the members of a `Choice` that lost."""


@dataclass(repr=False)
class Report:
    """Scores are in the labels' units, and averaged over the targets.

    Attributes:
        val, test: "rmse", "mae" and "r2" for measurements; "roc_auc", "pr_auc" and "accuracy" for
            yes or no; "accuracy" and "macro_f1" for classes, and "roc_auc" too if there are two.
        test_by_target: the same for each target.
        split: the rows for training, validation and test.
        histories: one for each model that was trained.
        fanouts: those of the sampling, if the graph was sampled.
    """

    val: Scores
    test: Scores
    test_by_target: dict[str, Scores]
    split: Split
    histories: list[History]
    seconds: float
    fanouts: list[int] | None = None

    @property
    def history(self) -> History:
        """That of the model, or of the first one in use."""
        return next(history for history in self.histories if history.is_used)

    def __repr__(self) -> str:
        lines = [
            f"{part}: " + ", ".join(f"{name} {score:.4g}" for name, score in scores.items())
            for part, scores in (("validation", self.val), ("test", self.test))
            if scores
        ]
        return "\n".join([self._summary(), *lines])

    def _repr_html_(self) -> str:
        parts = {"validation": self.val, "test": self.test}
        if len(self.test_by_target) > 1:
            parts |= {f"test: {name}": scores for name, scores in self.test_by_target.items()}
        names = [*(self.val | self.test)]
        rows = [[part, *(scores.get(n, "") for n in names)] for part, scores in parts.items()]
        return html.table(["", *names], rows, self._summary())

    def _summary(self) -> str:
        sizes = "{:,} to train on, {:,} to stop by and {:,} to test".format(*map(len, self.split))
        best = f"best epoch {self.history.best_epoch + 1} of {len(self.history.val_loss)}"
        sampled = f", sampled with fanouts {self.fanouts}" if self.fanouts else ""
        return f"{sizes}; {best}{sampled}; {self.seconds:.1f} s"


def scores_by_target(task: Task, predicted: Tensor, y: Tensor) -> dict[str, Scores]:
    """A score that the labels cannot give, such as ROC-AUC with one class, is NaN."""
    guesses, truths = predicted.double().numpy(force=True), y.numpy(force=True)
    if task.class_names:
        return {task.target_names[0]: _class_scores(truths, guesses)} if len(y) else {}
    columns = zip(task.target_names, task.is_binary, truths.T, guesses.T, strict=True)
    return {
        name: (_binary_scores if is_binary else _errors)(truth[known], guess[known])
        for name, is_binary, truth, guess in columns
        if (known := ~numpy.isnan(truth)).any()
    }


def averaged(by_target: dict[str, Scores]) -> Scores:
    values: dict[str, list[float]] = {}
    for scores in by_target.values():
        for name, score in scores.items():
            values.setdefault(name, []).extend([score] * (not math.isnan(score)))
    return {name: statistics.fmean(found or [math.nan]) for name, found in values.items()}


def _errors(truth: numpy.ndarray, guess: numpy.ndarray) -> Scores:
    from sklearn import metrics

    return {
        "rmse": float(metrics.root_mean_squared_error(truth, guess)),
        "mae": float(metrics.mean_absolute_error(truth, guess)),
        "r2": float(metrics.r2_score(truth, guess)) if len(truth) > 1 else math.nan,
    }


def _binary_scores(truth: numpy.ndarray, guess: numpy.ndarray) -> Scores:
    from sklearn import metrics

    has_both = 0 < truth.sum() < len(truth)
    return {
        "roc_auc": float(metrics.roc_auc_score(truth, guess)) if has_both else math.nan,
        "pr_auc": float(metrics.average_precision_score(truth, guess)) if has_both else math.nan,
        "accuracy": float(metrics.accuracy_score(truth, guess > 0.5)),
    }


def _class_scores(truth: numpy.ndarray, guess: numpy.ndarray) -> Scores:
    from sklearn import metrics

    scores = {
        "accuracy": float(metrics.accuracy_score(truth, guess.argmax(1))),
        "macro_f1": float(metrics.f1_score(truth, guess.argmax(1), average="macro")),
    }
    if guess.shape[1] == 2:
        scores["roc_auc"] = _binary_scores(truth, guess[:, 1])["roc_auc"]
    return scores
