"""The training of one model, epoch by epoch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.splits import Split
from graphnn.data.task import is_known
from graphnn.graph.sampling import derived_seed
from graphnn.training import workers
from graphnn.training.checkpoints import Checkpoint, State
from graphnn.training.feeds import Feed, Step
from graphnn.training.report import History

_EXPLODED = 1e4  # times the loss of the first step, or of 1


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    patience: int
    is_annealed: bool
    """AdamW at a rate that warms up and then falls to zero; otherwise Adam at a constant rate."""
    averaged_epochs: float = 0.0
    """The weights that are validated and kept are a moving average over about so many epochs."""

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "patience"):
            if not (isinstance(value := getattr(self, name), int) and value >= 1):
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")

    def rate(self, step: int, steps: int) -> float:
        if not self.is_annealed:
            return self.lr
        warm = max(steps // 20, 1)
        return self.lr * min((step + 1) / warm, (steps - step) / max(steps - warm, 1))


class Training:
    """Trains `feed`'s model, and leaves it with the weights that did best on validation."""

    def __init__(
        self, feed: Feed, y: Tensor, split: Split, recipe: Recipe, history: History, seed: int
    ) -> None:
        self.feed, self.recipe, self.history, self.seed = feed, recipe, history, seed
        self.caller, self.model, self.task = feed.caller, feed.caller.model, feed.caller.task
        self.y, (self.train_rows, self.val_rows, _) = y, split
        self.counts = is_known(y).sum(1)
        self.optimizer = torch.optim.Adam(
            [p for p in self.model.parameters() if p.requires_grad], recipe.lr,
            weight_decay=recipe.weight_decay, decoupled_weight_decay=recipe.is_annealed,
            fused=self.caller.device.type in ("cpu", "cuda"),
        )  # fmt: skip
        self.best = _copied(self.model)
        self.average = _copied(self.model) if recipe.averaged_epochs else {}

    def run(self, checkpoint: Checkpoint, progress: bool) -> None:
        from tqdm import tqdm

        self._resume(checkpoint.states)
        history, shared = self.history, workers.synchronised(self.model)
        done, is_hidden = len(history.val_loss), not progress or workers.rank() > 0
        bar = tqdm(
            None,
            history.name,
            self.recipe.epochs,
            False,
            unit="epoch",
            initial=done,
            disable=is_hidden,
        )
        try:
            while not history.is_finished:
                loss = self._train_epoch(shared)
                with self._averaged():
                    self._record(loss, self._validate())
                bar.set_postfix(val_loss=history.val_loss[-1], refresh=False)
                bar.update()
                if not history.is_finished:
                    checkpoint.write(self._states, is_forced=False)
        finally:  # also after an error or an interrupt
            bar.close()
            self.model.zero_grad()
            self.model.load_state_dict(self.best)
        checkpoint.write(dict, is_forced=True)

    def loss(self, step: Step, shared: Module) -> Tensor:
        """This process's part of the mean loss of the joint batch."""
        out = self.caller(step.inputs, shared)[step.chosen]
        total = self.task.total_loss(out, self.y[step.rows].to(out.device))
        return total / int(self.counts[step.joint].sum())

    def _train_epoch(self, shared: Module) -> float:
        recipe, epoch, rows = self.recipe, len(self.history.val_loss), self.train_rows
        count, seed = (
            self.feed.count_steps(len(rows), recipe.batch_size),
            derived_seed(self.seed, epoch),
        )
        # Seeding each epoch spares the checkpoint the generators' states.
        torch.manual_seed(derived_seed(seed, workers.rank()))
        shared.train()
        losses, live = [], self.model.state_dict()
        names = [name for name, values in self.average.items() if values.is_floating_point()]
        averages, weights = ([state[name] for name in names] for state in (self.average, live))
        for at, step in enumerate(self.feed.steps(rows, recipe.batch_size, seed), epoch * count):
            self.optimizer.param_groups[0]["lr"] = recipe.rate(at, recipe.epochs * count)
            self.optimizer.zero_grad()
            loss = self.loss(step, shared)
            (loss * workers.count()).backward()  # the processes' gradients are averaged
            self.optimizer.step()
            losses.append(loss.detach())
            if averages:  # over a shorter time at first, to forget the initial weights
                torch._foreach_lerp_(
                    averages, weights, 1 / (1 + min(recipe.averaged_epochs * count, at / 4))
                )
        return self._checked(workers.total(torch.stack(losses)).tolist())

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        latest = _copied(self.model) if self.average else {}
        self.model.load_state_dict(
            {k: v for k, v in self.average.items() if v.is_floating_point()}, strict=False
        )
        yield
        self.model.load_state_dict(latest, strict=False)

    @torch.no_grad()
    def _validate(self) -> list[float]:
        """Lower is better: the share of wrong classes, if there are classes, and then the loss."""
        workers.share_buffers(self.model.eval())
        out = self.feed.outputs(self.val_rows, is_shared=True)
        y = self.y[self.val_rows].to(out.device)
        loss = float(self.task.total_loss(out, y) / self.counts[self.val_rows].sum())
        if not math.isfinite(loss):
            raise self._diverged(loss)
        score = (
            [float((out.argmax(1) != y).float().mean()), loss] if self.task.class_names else [loss]
        )
        return workers.from_first(score)

    def _record(self, train_loss: float, score: list[float]) -> None:
        history, epoch = self.history, len(self.history.val_loss)
        history.train_loss.append(train_loss)
        history.val_loss.append(score[-1])
        if score < history.best_score:
            history.best_epoch, history.best_score, self.best = epoch, score, _copied(self.model)
        last_gain = max(history.best_epoch, history.val_loss.index(min(history.val_loss)))
        history.is_finished = (
            epoch + 1 >= self.recipe.epochs or epoch - last_gain >= self.recipe.patience
        )

    def _checked(self, losses: list[float]) -> float:
        mean = sum(losses) / len(losses)
        if not mean <= _EXPLODED * max([*self.history.train_loss, losses[0]][0], 1):
            raise self._diverged(mean)
        return mean

    def _diverged(self, loss: float) -> FloatingPointError:
        return FloatingPointError(
            f"training diverged: the loss is {loss:.3g} in epoch {len(self.history.val_loss) + 1}. "
            f"Lower lr (now {self.recipe.lr:g}), or scale the features. The model has its best "
            "weights so far."
        )

    def _states(self) -> dict[str, State]:
        moments = self.optimizer.state_dict()["state"]
        return {
            "best": self.best,
            "average": self.average,
            **{str(at): state for at, state in moments.items()},
        }

    def _resume(self, states: dict[str, State]) -> None:
        if states:
            self.best, self.average = states.pop("best"), states.pop("average", {})
            moments = {int(at): states.pop(at) for at in [*states]}
            self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})


def _copied(model: Module) -> State:
    return {name: values.clone() for name, values in model.state_dict().items()}
