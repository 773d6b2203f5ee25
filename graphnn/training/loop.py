"""The training of one model, epoch by epoch."""

import math
import time
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.splits import Split
from graphnn.graph.sampling.sampler import derived_seed
from graphnn.runtime.transfers import sent
from graphnn.training import workers
from graphnn.training.adam import Adam
from graphnn.training.averaging import Average, copied
from graphnn.training.checkpoints import Checkpoint, State
from graphnn.training.feeds import Feed, Step
from graphnn.training.judging import Judge
from graphnn.training.objective import Objective
from graphnn.training.report import History
from graphnn.training.scores import Metric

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
    trial: float = 1.0
    """After this share of its epochs, it goes on only if its validation loss is below `rival`."""
    rival: float = math.inf
    rounds: int = 1
    """The passes over the training rows that count as one epoch."""
    consistency: float = 0.0
    """The weight of a loss that pulls two dropouts' answers towards their sharpened mean, at every
    node (Feng et al., 2020)."""
    seconds: float = math.inf
    """Training ends after so long, and an annealed rate falls in time for that."""

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "patience"):
            if not (isinstance(value := getattr(self, name), int) and value >= 1):
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
        if not (self.lr > 0 and self.weight_decay >= 0):
            raise ValueError("lr must be above 0, and weight_decay at least 0")

    def rate(self, step: int, steps: int, elapsed: float) -> float:
        if not self.is_annealed:
            return self.lr
        step = max(step, min(int(steps * elapsed / self.seconds), steps - 1))
        warm = max(steps // 20, 1)
        return self.lr * min((step + 1) / warm, (steps - step) / max(steps - warm, 1))


class Training:
    """Trains `feed`'s model, and leaves it with the weights that did best on validation."""

    def __init__(
        self,
        feed: Feed,
        objective: Objective,
        metric: Metric,
        split: Split,
        recipe: Recipe,
        history: History,
        seed: int,
    ) -> None:
        self.feed, self.recipe, self.history, self.seed = feed, recipe, history, seed
        self.caller, self.model, self.task = feed.caller, feed.caller.model, feed.caller.task
        self.objective, self.train_rows = objective, split[0]
        self.judge = Judge(objective, metric, split, feed.most_rows)
        self.adam = Adam(self.model, recipe.weight_decay, is_decoupled=recipe.is_annealed)
        self.steps = recipe.rounds * feed.count_steps(len(self.train_rows), recipe.batch_size)
        self.best = copied(self.model)
        self.average = Average(self.model, recipe.averaged_epochs * self.steps)

    def run(self, checkpoint: Checkpoint, progress: bool) -> None:
        from tqdm import tqdm

        self._resume(checkpoint.states)
        self._start, self._agreed_seconds = time.perf_counter(), 0.0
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
        chosen = step.chosen
        chosen = chosen if isinstance(chosen, slice) else sent(chosen, self.caller.device)
        pulls = self.recipe.consistency if self.task.class_names else 0
        passes = [self.caller(step.inputs, shared) for _ in range(2 if pulls else 1)]
        total = sum(self.objective.total(out[chosen], step.rows) for out in passes)
        loss: Any = total / (len(passes) * self.objective.count(step.joint))
        return loss + pulls * _inconsistency(passes) / workers.count() if pulls else loss

    def _elapsed(self) -> float:
        """Several processes must take the same steps, so they read the clock once an epoch."""
        return self._agreed_seconds if workers.count() > 1 else time.perf_counter() - self._start

    def _train_epoch(self, shared: Module) -> Tensor:
        """The loss of each step."""
        recipe, epoch, losses = self.recipe, len(self.history.val_loss), []
        # Seeding each epoch spares the checkpoint the generators' states.
        seed = derived_seed(self.seed, epoch)
        torch.manual_seed(derived_seed(seed, workers.rank()))
        shared.train().zero_grad()
        batches = chain.from_iterable(
            self.feed.steps(self.train_rows, recipe.batch_size, seed + turn)
            for turn in range(recipe.rounds)
        )
        for at, step in enumerate(batches, epoch * self.steps):
            loss = self._loss(step, shared)
            (loss * workers.count()).backward()  # the processes' gradients are averaged
            self.adam.step(recipe.rate(at, recipe.epochs * self.steps, self._elapsed()))
            self.average.update(at)
            losses.append(loss.detach())
            if self._elapsed() >= recipe.seconds:
                break
        return workers.total(torch.stack(losses))

    @torch.no_grad()
    def _validate(self) -> Tensor:
        """The outputs for the validation rows."""
        workers.share_buffers(self.model.eval())
        return self.feed.outputs(self.judge.rows, is_shared=True)

    def _read(self, losses: Tensor, outputs: Tensor) -> tuple[float, list[float]]:
        """The mean training loss and the score. It is an epoch's one wait for the device."""
        numbers = torch.cat([losses, outputs.flatten()]).cpu()
        train_loss = self._checked(numbers[: len(losses)].tolist())
        score = self.judge.score(numbers[len(losses) :].view_as(outputs))
        if not math.isfinite(score[-1]):
            raise self._diverged(score[-1])
        score, self._agreed_seconds = workers.from_first((score, time.perf_counter() - self._start))
        return train_loss, score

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
            or self._agreed_seconds >= self.recipe.seconds
        )

    def _is_hopeless(self) -> bool:
        losses, window = self.history.val_loss, self.recipe.patience
        is_tried = len(losses) >= self.recipe.trial * self.recipe.epochs
        if is_tried and min(losses) >= self.recipe.rival:
            return True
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


def _inconsistency(passes: list[Tensor]) -> Tensor:
    """The mean squared distance of the probabilities from their sharpened mean."""
    guesses = torch.stack([out.T for out in passes]).softmax(1)  # torch is slow along short rows
    sharpened = torch.nn.functional.normalize(guesses.detach().mean(0).square(), p=1, dim=0)
    return (guesses - sharpened).square().sum(1).mean()
