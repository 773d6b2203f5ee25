"""The training of one model, epoch by epoch."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.splits import Split
from graphnn.data.task import is_known
from graphnn.graph.sampling.sampler import derived_seed
from graphnn.runtime.transfers import sent
from graphnn.training import workers
from graphnn.training.adam import Adam
from graphnn.training.averaging import Average, copied
from graphnn.training.checkpoints import Checkpoint, State
from graphnn.training.feeds import Feed, Step
from graphnn.training.report import History

_DOMINANT_SHARE = 0.75
_EXPLODED = 1e4  # times the loss at the start, or of 1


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
    hopeless: float = math.inf
    """Training ends early if, at its present pace, the validation loss would stay above this."""

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "patience"):
            if not (isinstance(value := getattr(self, name), int) and value >= 1):
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
        if not (self.lr > 0 and self.weight_decay >= 0):
            raise ValueError("lr must be above 0, and weight_decay at least 0")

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
        # Where one class has most rows, the count of errors hardly shows what has been learned.
        shares = self.task.class_shares(y[self.train_rows])
        self.counts_errors = shares is not None and shares.max() <= _DOMINANT_SHARE
        self.adam = Adam(self.model, recipe.weight_decay, is_decoupled=recipe.is_annealed)
        self.steps = feed.count_steps(len(self.train_rows), recipe.batch_size)
        self.best = copied(self.model)
        self.average = Average(self.model, recipe.averaged_epochs * self.steps)

    def run(self, checkpoint: Checkpoint, progress: bool) -> None:
        from tqdm import tqdm

        self._resume(checkpoint.states)
        history, shared = self.history, workers.synchronised(self.model)
        bar = tqdm(
            desc=history.name, initial=len(history.val_loss), total=self.recipe.epochs,
            unit="epoch", leave=False, disable=not progress or workers.rank() > 0,
        )  # fmt: skip
        try:
            while not history.is_finished:
                losses = self._train_epoch(shared)
                with self.average.in_place():
                    self._record(*self._read(losses, self._validate()))
                bar.set_postfix(val_loss=history.val_loss[-1], refresh=False)
                bar.update()
                if not history.is_finished:
                    checkpoint.write(self._states(), is_forced=False)
        finally:  # also after an error or an interrupt
            bar.close()
            self.model.zero_grad()
            self.model.load_state_dict(self.best)
        checkpoint.write({}, is_forced=True)

    def _loss(self, step: Step, shared: Module) -> Tensor:
        """This process's part of the mean loss of the joint batch."""
        out = self.caller(step.inputs, shared)
        out = out[step.chosen if isinstance(step.chosen, slice) else sent(step.chosen, out.device)]
        total = self.task.total_loss(out, sent(self.y[step.rows], out.device))
        return total / int(self.counts[step.joint].sum())

    def _train_epoch(self, shared: Module) -> Tensor:
        """The loss of each step."""
        recipe, epoch, losses = self.recipe, len(self.history.val_loss), []
        # Seeding each epoch spares the checkpoint the generators' states.
        seed = derived_seed(self.seed, epoch)
        torch.manual_seed(derived_seed(seed, workers.rank()))
        shared.train().zero_grad()
        batches = self.feed.steps(self.train_rows, recipe.batch_size, seed)
        for at, step in enumerate(batches, epoch * self.steps):
            loss = self._loss(step, shared)
            (loss * workers.count()).backward()  # the processes' gradients are averaged
            self.adam.step(recipe.rate(at, recipe.epochs * self.steps))
            self.average.update(at)
            losses.append(loss.detach())
        return workers.total(torch.stack(losses))

    @torch.no_grad()
    def _validate(self) -> Tensor:
        """Lower is better: the share of wrong classes, if that counts, and then the loss."""
        workers.share_buffers(self.model.eval())
        out = self.feed.outputs(self.val_rows, is_shared=True)
        y = sent(self.y[self.val_rows], out.device)
        loss = self.task.total_loss(out, y) / self.counts[self.val_rows].sum()
        errors = [(out.argmax(1) != y).float().mean()] if self.counts_errors else []
        return torch.stack([*errors, loss])

    def _read(self, losses: Tensor, score: Tensor) -> tuple[float, list[float]]:
        """The mean training loss and the score. It is an epoch's one wait for the device."""
        numbers = torch.cat([losses, score]).tolist()
        train_loss, found = self._checked(numbers[: len(losses)]), numbers[len(losses) :]
        if not math.isfinite(found[-1]):
            raise self._diverged(found[-1])
        return train_loss, workers.from_first(found)

    def _record(self, train_loss: float, score: list[float]) -> None:
        history, epoch = self.history, len(self.history.val_loss)
        history.train_loss.append(train_loss)
        history.val_loss.append(score[-1])
        if score < history.best_score:
            history.best_epoch, history.best_score, self.best = epoch, score, copied(self.model)
        last_gain = max(history.best_epoch, history.val_loss.index(min(history.val_loss)))
        history.is_finished = (
            epoch + 1 >= self.recipe.epochs
            or epoch - last_gain >= self.recipe.patience
            or self._is_hopeless()
        )

    def _is_hopeless(self) -> bool:
        losses, window = self.history.val_loss, self.recipe.patience
        if len(losses) <= window:
            return False
        pace = (min(losses[:-window]) - min(losses)) / window
        return min(losses) - pace * (self.recipe.epochs - len(losses)) > self.recipe.hopeless

    def _checked(self, losses: list[float]) -> float:
        mean = sum(losses) / len(losses)
        first = (self.history.train_loss or losses)[0]
        if not mean <= _EXPLODED * max(first, 1):
            raise self._diverged(mean)
        return mean

    def _diverged(self, loss: float) -> FloatingPointError:
        return FloatingPointError(
            f"training diverged: the loss is {loss:.3g} in epoch {len(self.history.val_loss) + 1}. "
            f"Lower lr (now {self.recipe.lr:g}), or scale the features. The model has its best "
            "weights so far."
        )

    def _states(self) -> dict[str, State]:
        return {"best": self.best, "average": self.average.state, "adam": self.adam.state}

    def _resume(self, saved: dict[str, State]) -> None:
        own = self._states()
        while saved:  # they belong to this model alone, not to the members after it
            part, state = saved.popitem()
            for name, values in state.items():
                own[part][name].copy_(values)
