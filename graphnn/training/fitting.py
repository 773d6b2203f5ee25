"""From a model and labelled data to a trained model and its scores."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data import container
from graphnn.data.coercion import as_data
from graphnn.data.inputs import check_finite, measurements
from graphnn.data.readers.tables import PathLike
from graphnn.data.splits import Split
from graphnn.data.task import Data, Task, labels
from graphnn.graph.sampling import derived_seed
from graphnn.models.committees import Choice, Committee
from graphnn.runtime.modes import keeping_modes
from graphnn.training import workers
from graphnn.training.checkpoints import Checkpoint
from graphnn.training.feeds import Feed, SmallGraphs
from graphnn.training.loop import Training
from graphnn.training.partition import partition
from graphnn.training.planning import feed_for, recipe_for
from graphnn.training.prediction import by_member
from graphnn.training.report import History, Report, averaged, scores_by_target


def fit(
    model: Module, data: Any, *, split: Any = None, seed: int = 0, epochs: int | None = None,
    batch_size: int | None = None, lr: float | None = None, weight_decay: float | None = None,
    patience: int | None = None, fanouts: Sequence[int] | None = None,
    checkpoint: PathLike | None = None, progress: bool = True,
) -> Report:  # fmt: skip
    """Train `model` on its device, keep its best epoch on the validation rows, and test it once.

    It is left in evaluation mode, with the `fitted_task` that `predict` and `save` need. Under
    `torchrun`, the processes share each batch.

    Args:
        data: molecules, a set of graphs, or one graph with labelled nodes; ours or PyG's.
        split: "random", "scaffold", three shares, or three lists of rows or masks. By default the
            data's own masks, or else 80%, 10% and 10% at random.
        seed: fixes the split, the order of the batches, sampling and dropout.
        epochs, batch_size, lr, weight_decay: by default those that suit the kind of data.
        patience: how many epochs without a gain on validation end the training.
        fanouts: samples a graph's neighbourhoods, as in `NeighborLoader`. By default that happens
            if the graph is too large for a full batch; with `()` it never does.
        checkpoint: a file that keeps the progress. The same call goes on from it after a kill.
    """
    start = time.perf_counter()
    if not isinstance(model, Module):
        raise TypeError(f"fit takes a model and then the data, not {type(model).__name__} first")
    data = as_data(data)
    check_finite(data)
    device = next(model.parameters(), torch.empty(0)).device
    workers.join(device)
    y = labels(data).cpu()
    parts = workers.from_first(partition(data, y, split, seed))
    given = {
        "epochs": epochs,
        "batch_size": batch_size,
        "lr": lr,
        "weight_decay": weight_decay,
        "patience": patience,
    }
    with torch.random.fork_rng([device] * (device.type == "cuda")), torch.enable_grad():
        torch.manual_seed(seed)
        task = _task_for(model, data, y[parts[0]])

        def feed_of(member: Module) -> Feed:
            return feed_for(member, task, data, fanouts, prefers_samples=workers.count() > 1)

        task = _probed(model, task, feed_of, parts[0])
        run = _identity(model, task, data, parts, seed, fanouts, given) if checkpoint else ""
        state = Checkpoint(checkpoint, model, run)
        model.fitted_task = task  # type: ignore[assignment]
        job = _Job(feed_of, y, parts, given, seed, state, progress)
        job.train(model, type(model).__name__)
    model.eval()

    held_out = torch.cat(parts[1:])
    predicted = by_member(model, task, data, held_out, is_shared=True).mean(0)
    val, test = (
        scores_by_target(task, guesses, y[rows])
        for guesses, rows in zip(predicted.tensor_split([len(parts[1])]), parts[1:], strict=True)
    )
    seconds = time.perf_counter() - start
    return Report(averaged(val), averaged(test), test, parts, state.histories, seconds, job.fanouts)


class _Job:
    """Trains the members of committees in turn, and skips those that the checkpoint has done."""

    def __init__(
        self, feed_of: Callable[[Module], Feed], y: Tensor, parts: Split, given: dict[str, Any],
        seed: int, checkpoint: Checkpoint, progress: bool,
    ) -> None:  # fmt: skip
        self.feed_of, self.y, self.parts, self.given = feed_of, y, parts, given
        self.seed, self.checkpoint, self.progress = seed, checkpoint, progress
        self.fanouts: list[int] | None = None
        self._started = 0

    def train(self, model: Module, name: str) -> list[History]:
        if not isinstance(model, Committee):
            return [self._train_one(model, name)]
        found = [self.train(part, f"{name}[{at}]") for at, part in enumerate(model.members)]
        if isinstance(model, Choice):
            scores = [min(h.best_score for h in histories if h.is_used) for histories in found]
            model.choose(best := scores.index(min(scores)))
            for at, histories in enumerate(found):
                for history in histories:
                    history.is_used &= at == best
        return [history for histories in found for history in histories]

    def _train_one(self, model: Module, name: str) -> History:
        histories, position = self.checkpoint.histories, self._started
        self._started += 1
        if position == len(histories):
            histories.append(History(name))
        history, feed = histories[position], self.feed_of(model)
        if self.fanouts is None and (fanouts := getattr(feed, "fanouts", None)):
            self.fanouts = [*fanouts]
            if workers.rank() == 0:
                print(
                    f"fit: training on sampled neighbourhoods, with fanouts {self.fanouts}",
                    file=sys.stderr,
                )
        if not history.is_finished:
            recipe = recipe_for(feed, len(self.parts[0]), **self.given)
            seed = derived_seed(self.seed, position)
            Training(feed, self.y, self.parts, recipe, history, seed).run(
                self.checkpoint, self.progress
            )
        return history


def _task_for(model: Module, data: Data, train_labels: Tensor) -> Task:
    """A model that is fitted again keeps the columns that its weights know, and their scaling."""
    task, earlier = Task.of(data), getattr(model, "fitted_task", None)
    if earlier is None or earlier.level != task.level:
        return task.scaled_to(train_labels)
    kept = ("num_features", "feature_names", "node_ids")
    task = replace(task.scaled_to(train_labels), **{name: getattr(earlier, name) for name in kept})
    if (task.target_names, task.is_binary) == (earlier.target_names, earlier.is_binary):
        return replace(task, mean=earlier.mean, scale=earlier.scale)
    return task


def _probed(model: Module, task: Task, feed_of: Callable[[Module], Feed], rows: Tensor) -> Task:
    """Runs each model once, which sizes its lazy layers and shows what its rows stand for."""
    pools = set()
    for member in _leaves(model):
        feed = feed_of(member)
        if isinstance(feed, SmallGraphs):
            rows = feed.sizes.argmax().view(1)
        with keeping_modes(member), torch.no_grad():
            member.eval()
            inputs = feed.inputs(rows[:1], 0)
            out = feed.caller.raw(inputs)
        if task.level == "graph":
            pools.add(is_per_node := out.dim() > 0 and len(out) == len(inputs.x) > 1)  # type: ignore[arg-type]
            out = out if is_per_node else out.reshape(1, -1)
        elif not isinstance(inputs.graph, list) and out.shape[:1] != inputs.x.shape[:1]:
            raise ValueError(f"the labels are the nodes', but the model gives shape {[*out.shape]}")
        task.checked(out)
    if len(pools) > 1:
        raise ValueError("the members must all give a row per node, or all a row per graph")
    return replace(task, pools=any(pools))


def _leaves(model: Module) -> list[Module]:
    if not isinstance(model, Committee):
        return [model]
    return [leaf for member in model.members for leaf in _leaves(member)]


def _identity(model: Module, task: Task, data: Data, parts: Split, *settings: Any) -> str:
    tensors = {"edges": data.graph.endpoints(), "y": labels(data), "rows": torch.cat(parts)}
    facts = repr(model), astuple(task), [*map(len, parts)], repr(settings)
    return container.checksum(*facts, getattr(data, "smiles", None), tensors | measurements(data))
