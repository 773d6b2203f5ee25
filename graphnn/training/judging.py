"""How good a model's outputs are on the validation rows."""

import numpy
import torch
from torch import Tensor

from graphnn.data.splits import Split
from graphnn.training.objective import Objective
from graphnn.training.scores import Metric, shortfall

_DOMINANT_SHARE = 0.75
_CLOSE = 0.5  # standard errors


class Judge:
    def __init__(
        self, objective: Objective, metric: Metric, split: Split, most_rows: int | None
    ) -> None:
        self.objective, self.metric, self.rows = objective, metric, split[1]
        if most_rows and len(self.rows) > most_rows:
            self.rows = self.rows[
                numpy.random.default_rng(0).permutation(len(self.rows))[:most_rows]
            ]
        # Where one class has most rows, the count of errors hardly shows what has been learned.
        shares = objective.task.class_shares(objective.y[split[0]])
        is_balanced = shares is not None and shares.max() <= _DOMINANT_SHARE
        self.counts_errors = is_balanced and objective.weights is None

    @torch.no_grad()
    def loss(self, out: Tensor) -> float:
        """For `out` [validation rows, outputs] on the CPU."""
        return float(self.objective.total(out, self.rows) / self.objective.count(self.rows))

    def is_close(self, score: list[float], best: list[float]) -> bool:
        """Whether a member may join the best in a blend. A lower loss can come with more errors."""
        if self.metric is not None or not self.counts_errors:
            return True
        deviation = (best[0] * (1 - best[0]) / len(self.rows)) ** 0.5
        return score[0] <= best[0] + _CLOSE * deviation

    def of_blend(self, out: Tensor) -> float:
        """Counting errors would fit a blend to chance, so by default it goes by the loss."""
        return self.loss(out) if self.metric is None else self.score(out)[0]

    def score(self, out: Tensor) -> list[float]:
        """Lower is better: any metric, or else the share of wrong classes; and then the loss."""
        task, (y, sides) = self.objective.task, self.objective.labels_of(self.rows)
        if self.metric is not None and out.isfinite().all():
            return [shortfall(task, task.decoded(out), y, sides, self.metric), self.loss(out)]
        errors = [float((out.argmax(1) != y).float().mean())] if self.counts_errors else []
        return [*errors, self.loss(out)]
