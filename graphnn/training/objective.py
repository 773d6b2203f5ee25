"""The loss that `fit` lowers."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from graphnn.data.schema.spelling import ANY_TRUTH, listed
from graphnn.data.task import Task, is_known
from graphnn.runtime.transfers import sent

Loss = str | Callable[[Tensor, Tensor], Tensor] | None
ClassWeight = str | Mapping[Any, float] | Sequence[float] | Tensor | None

_OF_MEASUREMENTS = {
    name: partial(function, reduction="none")
    for name, function in (
        ("mse", functional.mse_loss),
        ("mae", functional.l1_loss),
        ("huber", functional.huber_loss),
    )
}


class Objective:
    """The loss of a model's outputs for some rows of the labels `y`, which stay on the CPU.

    Attributes:
        sides: [rows, T], which is 1 or -1 where a label is only a lower or an upper bound.
        weights: those of the classes [C]; or for columns of labels, of their no and yes [2, T].
    """

    def __init__(
        self,
        task: Task,
        y: Tensor,
        sides: Tensor | None,
        train_rows: Tensor,
        loss: Loss = None,
        class_weight: ClassWeight = None,
    ) -> None:
        _check_loss(task, loss, class_weight)
        self.task, self.y, self.sides, self.loss = task, y, sides, loss
        self.counts = is_known(y).sum(1)
        self._has_gaps = bool(((self.counts > 0) & ~is_known(y).all(1)).any())
        self.weights = None if class_weight is None else _weights(task, y[train_rows], class_weight)

    def count(self, rows: Tensor) -> int:
        """Of their labels."""
        return int(self.counts[rows].sum())

    def labels_of(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """With their sides."""
        return self.y[rows], None if self.sides is None else self.sides[rows]

    def total(self, out: Tensor, rows: Tensor) -> Tensor:
        """The sum over the labels of `rows`, whose outputs are `out` [rows, outputs]."""
        wanted = self._wanted(out, rows)
        if callable(self.loss):
            return self._users_total(self.loss, out, wanted, rows)
        weights = None if self.weights is None else sent(self.weights.to(out.dtype), out.device)
        if self.task.class_names:
            return functional.cross_entropy(out, wanted, weights, reduction="sum")
        is_labelled, wanted = ~wanted.isnan(), wanted.nan_to_num()
        flags = self.task.is_binary
        if any(flags):
            losses = functional.binary_cross_entropy_with_logits(out, wanted, reduction="none")
            losses = (
                losses if weights is None else losses * weights[1].where(wanted > 0, weights[0])
            )
        if not all(flags):
            errors = _OF_MEASUREMENTS[self.loss or "mse"](out, wanted)
            losses = losses.where(self.task.flags(out), errors) if any(flags) else errors
        return losses.where(is_labelled, 0).sum()

    def _wanted(self, out: Tensor, rows: Tensor) -> Tensor:
        """The outputs that would have no loss. One on the right side of a bound is such."""
        y = sent(self.y[rows], out.device)
        if self.task.class_names:
            return y
        wanted = self.task.scaled(y).to(out.dtype)
        if self.sides is None:
            return wanted
        is_met = sent(self.sides[rows], out.device) * (out.detach() - wanted) > 0
        return out.detach().where(is_met, wanted)

    def _users_total(self, loss: Any, out: Tensor, wanted: Tensor, rows: Tensor) -> Tensor:
        if not len(rows):
            return out.sum()
        if self._has_gaps:
            known = sent(is_known(self.y[rows]).flatten().nonzero().squeeze(1), out.device)
            out, wanted = out.flatten()[known], wanted.flatten()[known]
        return loss(out, wanted).mean() * self.count(rows)


def _check_loss(task: Task, loss: Loss, class_weight: ClassWeight) -> None:
    if callable(loss) and class_weight is not None:
        raise ValueError("class_weight is for the built-in losses; weigh the classes within yours")
    is_for_classes = isinstance(loss, torch.nn.CrossEntropyLoss | torch.nn.NLLLoss)
    if (is_for_classes or loss is functional.cross_entropy) and not task.class_names:
        raise ValueError("that loss is for classes; a yes or no label has one logit, for BCE")
    names = [*_OF_MEASUREMENTS] if not all(task.is_binary) else ["cross_entropy"]
    if not (loss is None or callable(loss) or loss in names):
        raise ValueError(f"for these labels, loss is a function or {listed(names)}, not {loss!r}")


def _weights(task: Task, y: Tensor, given: ClassWeight) -> Tensor:
    """Scaled so that the training labels `y` weigh 1 on average."""
    if task.class_names:
        counts = y.bincount(minlength=task.num_outputs).double()
    elif any(task.is_binary):
        counts = torch.stack([(y == 0).sum(0), (y == 1).sum(0)]).double()
    else:
        raise ValueError("class_weight needs classes or yes-or-no labels, not measurements")
    if isinstance(given, str):
        if given != "balanced":
            raise ValueError(
                f'class_weight is "balanced", or a weight for each class, not {given!r}'
            )
        weights = 1 / counts.clamp(min=1)
    else:
        weights = _as_listed(task, given)
        weights = weights if task.class_names else weights[:, None].expand_as(counts)
    return weights * counts.sum(0).clamp(min=1) / (weights * counts).sum(0).clamp(min=1e-30)


def _as_listed(task: Task, given: Any) -> Tensor:
    """A class that a mapping leaves out weighs 1."""
    names = task.class_names or ["0", "1"]
    if isinstance(given, Mapping):
        by_name = {_class_name(task, key): weight for key, weight in given.items()}
        if unknown := [name for name in by_name if name not in names]:
            raise ValueError(
                f"class_weight names {listed(unknown)}; the classes are {listed(names)}"
            )
        given = [by_name.get(name, 1.0) for name in names]
    weights = torch.as_tensor(given, dtype=torch.float64, device="cpu")
    if weights.shape != (len(names),) or not (weights.isfinite() & (weights > 0)).all():
        raise ValueError(f"class_weight needs a number above 0 for each of {listed(names)}")
    return weights


def _class_name(task: Task, key: Any) -> str:
    if task.class_names:
        return str(key)
    return f"{ANY_TRUTH[word]:g}" if (word := str(key).casefold()) in ANY_TRUTH else word
