"""What `fit` found."""

import math
from dataclasses import dataclass, field

from graphnn.data.splits import Split
from graphnn.runtime import html
from graphnn.training.scores import Scores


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
    label: str = ""
    share: float = 1.0
    """What kind of member it is, and its weight in a blend."""


@dataclass(repr=False)
class Report:
    """Scores are in the labels' units, and averaged over the targets.

    Attributes:
        val, test: "rmse", "mae" and "r2" for measurements, and "bounds_met" if some are bounds.
            For yes or no, "roc_auc", "pr_auc" and "accuracy", and at the threshold "f1", "mcc" and
            "balanced_accuracy". Classes have "accuracy", "macro_f1" and the last two.
        test_by_target: the same for each target.
        split: the rows for training, validation and test.
        histories: one for each model that was trained.
        fanouts: those of the sampling, if the graph was sampled.
        thresholds: for each yes or no target, or the rarer of two classes, the probability from
            which the answer is yes.
    """

    val: Scores
    test: Scores
    test_by_target: dict[str, Scores]
    split: Split
    histories: list[History]
    seconds: float
    fanouts: list[int] | None = None
    thresholds: dict[str, float] = field(default_factory=dict)

    @property
    def chosen(self) -> dict[str, float]:
        """The share of each kind of member that was trained. Those that lost have 0."""
        used = sum(history.share for history in self.histories if history.is_used)
        shares: dict[str, float] = {}
        for each in self.histories:
            shares[each.label] = shares.get(each.label, 0) + each.is_used * each.share / used
        return shares

    @property
    def history(self) -> History:
        """That of the model, or of the first one with the largest share."""
        return max(self.histories, key=lambda history: history.is_used * history.share)

    def __repr__(self) -> str:
        lines = [
            f"{part}: " + ", ".join(f"{name} {score:.4g}" for name, score in scores.items())
            for part, scores in (("validation", self.val), ("test", self.test))
            if scores
        ]
        return "\n".join([self._summary(), *self._decisions(), *lines])

    def _repr_html_(self) -> str:
        parts = {"validation": self.val, "test": self.test}
        if len(self.test_by_target) > 1:
            parts |= {f"test: {name}": scores for name, scores in self.test_by_target.items()}
        names = [*(self.val | self.test)]
        rows = [[part, *(scores.get(n, "") for n in names)] for part, scores in parts.items()]
        return html.table(["", *names], rows, "; ".join([self._summary(), *self._decisions()]))

    def _decisions(self) -> list[str]:
        lines = []
        if len(self.chosen) > 1:
            shares = (f"{label} {share:.0%}" for label, share in self.chosen.items())
            lines.append(f"chosen: {', '.join(shares)}")
        if self.thresholds:
            cuts = (f"{name} {cut:.3g}" for name, cut in self.thresholds.items())
            lines.append(f"yes from a probability of: {', '.join(cuts)}")
        return lines

    def _summary(self) -> str:
        sizes = "{:,} to train on, {:,} to stop by and {:,} to test".format(*map(len, self.split))
        best = f"best epoch {self.history.best_epoch + 1} of {len(self.history.val_loss)}"
        sampled = f", sampled with fanouts {self.fanouts}" if self.fanouts else ""
        return f"{sizes}; {best}{sampled}; {self.seconds:.1f} s"
