"""One call of `fit`: it trains the members of committees in turn, and chooses among them."""

import math
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data import container
from graphnn.data.graph_data import GraphData
from graphnn.data.inputs import measurements
from graphnn.data.known_nodes import KnownNodes
from graphnn.data.questions import Questions
from graphnn.data.splits import Split
from graphnn.data.task import Data, Task
from graphnn.graph.sampling.sampler import derived_seed
from graphnn.models.committees import Choice, Committee
from graphnn.models.descriptor_forest import DescriptorForest
from graphnn.models.descriptor_network import OnDescriptors
from graphnn.models.node_network import IdNetwork, NodeNetwork
from graphnn.runtime.evaluation import keeping_modes
from graphnn.training import structure, workers
from graphnn.training.blending import best_shares
from graphnn.training.checkpoints import Checkpoint, Run, behaviour
from graphnn.training.feeds import Feed, SmallGraphs
from graphnn.training.growing import grow
from graphnn.training.judging import Judge
from graphnn.training.loop import Training
from graphnn.training.objective import Objective
from graphnn.training.outputs import Outputs
from graphnn.training.planning import feed_for, recipe_for
from graphnn.training.report import History
from graphnn.training.scores import Metric, name_of

_PROBED_ROWS = 32
_HOPELESS = 1.25  # times the loss of an earlier member, or of the neighbours' labels alone


class Job:
    def __init__(
        self,
        model: Module,
        data: Data,
        objective: Objective,
        metric: Metric,
        parts: Split,
        fanouts: Sequence[int] | None,
        given: dict[str, Any],
        seed: int,
        progress: bool,
    ) -> None:
        self.model, self.data, self.parts = model, data, parts
        self.objective, self.metric, self.task, self.y = (
            objective,
            metric,
            objective.task,
            objective.y,
        )
        self.fanouts, self.given, self.seed, self.progress = fanouts, given, seed, progress
        self.sampled_with: list[int] | None = None
        self._started = 0

    def probe(self) -> None:
        """Runs each model once, which sizes its lazy layers and shows what its rows stand for."""
        if not self._members():
            raise ValueError("an IdNetwork is trained only as a spare in a Choice; see for_data")
        pools, task = set(), self.task
        for member in self._members():
            feed = self._feed(member)
            if isinstance(member, OnDescriptors):
                continue
            if isinstance(self.data, Questions):  # their callers check the shapes
                with keeping_modes(member), torch.no_grad():
                    feed.caller(feed.inputs(self.parts[0][:1], 0), member.eval())
                continue
            rows = (
                feed.sizes.argmax().view(1) if isinstance(feed, SmallGraphs) else self.parts[0][:1]
            )
            with keeping_modes(member), torch.no_grad():
                member.eval()
                inputs = feed.inputs(rows, 0)
                out = feed.caller.raw(inputs)
            if task.level == "graph":
                pools.add(is_per_node := out.dim() > 0 and len(out) == len(inputs.x) > 1)  # type: ignore[arg-type]
                out = out if is_per_node else out.reshape(1, -1)
            elif not isinstance(inputs.graph, list) and out.shape[:1] != inputs.x.shape[:1]:
                raise ValueError(
                    f"the labels are the nodes', but the model gives shape {[*out.shape]}"
                )
            task.checked(out)
        if len(pools) > 1:
            raise ValueError("the members must all give a row per node, or all a row per graph")
        self.task = replace(task, pools=any(pools))

    def identity(self, precision: str | None) -> Run:
        """What a checkpoint must share with this call."""
        task, data, parts = self.task, self.data, self.parts
        outputs = (task.target_names, task.class_names, task.is_binary, task.mean, task.scale)
        inputs = (task.num_features, task.feature_names, task.node_ids, task.featurisation)
        settings = container.checksum(
            repr(self.model),
            (task.level, *outputs, *inputs, task.pools),
            [*map(len, parts)],
            repr((self.seed, self.fanouts, self.given | self._aims(precision))),
            getattr(data, "smiles", None),
            (data.contents() if isinstance(data, Questions) else {"edges": data.graph.endpoints()})
            | {"y": self.y, "rows": torch.cat(parts)}
            | measurements(data)
            | self._own_fields()
            | self._weights_and_sides(),
        )
        feeds = map(self._feed, self._members())
        return Run(
            settings, torch.cat([behaviour(feed, parts[0][:_PROBED_ROWS]) for feed in feeds])
        )

    def train(self, checkpoint: Checkpoint, is_first: bool, seconds: float) -> None:
        """It skips the members that the checkpoint has done, and shares the `seconds` out."""
        self.checkpoint, self._deadline = checkpoint, time.perf_counter() + seconds
        if is_first and not checkpoint.histories:
            for member in _leaves(self.model):
                if isinstance(member, NodeNetwork) and "fitted_task" not in vars(member):
                    member.start_at(self.task.prior(self.y[self.parts[0]]))
        self.adopt(self.task)
        self._train(self.model, type(self.model).__name__)
        is_by_id = any(isinstance(m, IdNetwork) and m.num_nodes for m in _leaves(self.model))
        if not is_by_id and self.task.node_ids is None:
            self.adopt(replace(self.task, known_nodes=None))

    def _train(self, model: Module, name: str, rival: float = math.inf) -> list[History]:
        """`rival` is the least validation loss that is known to be within reach."""
        if not isinstance(model, Committee):
            return [self._train_one(model, name, rival)]
        has_spares = isinstance(model, Choice) and any(
            isinstance(m, IdNetwork) for m in model.members
        )
        if has_spares and self._hearsay:
            rival = self._hearsay.loss
        found: dict[int, list[History]] = {}
        for at, member in enumerate(model.members):
            if not isinstance(member, IdNetwork):
                found[at] = self._train(member, f"{name}[{at}]", rival)
                if isinstance(model, Choice) and model.blends:
                    rival = min(rival, *found[at][0].val_loss)
        if isinstance(model, Choice):
            scores = {at: min(h.best_score for h in own if h.is_used) for at, own in found.items()}
            best = min(scores, key=scores.__getitem__)
            model.choose(best)
            if model.blends:
                model.blend(self._shares(model, scores, best))
            if has_spares and (by_id := self._try_ids(model, best, name)):
                at, history, is_better = by_id
                found[at] = [history]
                if is_better:
                    model.choose(at)
            shares = dict(model.in_use())
            for at, histories in found.items():
                for history in histories:
                    history.share = shares.get(model.members[at], 0.0)
                    history.is_used &= history.share > 0
        return [history for histories in found.values() for history in histories]

    def _shares(self, choice: Choice, scores: dict[int, list[float]], best: int) -> list[float]:
        """Of each member. Only those whose `scores` are close to the best get one."""
        judge = Judge(self.objective, self.metric, self.parts, self._feed(choice.best).most_rows)
        close = [at for at, score in scores.items() if judge.is_close(score, scores[best])]
        on_val = Outputs(self.task, self.data, judge.rows, is_shared=True)
        outputs = [on_val.raw(choice.members[at]) for at in close]
        found = best_shares(torch.stack(outputs), close.index(best), judge.of_blend)
        shares = dict(zip(close, workers.from_first(found), strict=True))
        return [shares.get(at, 0.0) for at in range(len(choice.members))]

    def _try_ids(self, choice: Choice, rival: int, name: str) -> tuple[int, History, bool] | None:
        """Trains an `IdNetwork` that has promise. It keeps its nodes only if it is the best."""
        spares = [member for member in choice.members if isinstance(member, IdNetwork)]
        spare = next((member for member in spares if member.num_nodes), None)
        if spare is None and self._hearsay is None:
            return None
        rival_errors, hearsay = self._val_errors(choice), self._hearsay
        if spare is None:
            if workers.from_first(bool(hearsay.squared_error >= rival_errors.sum())):
                return None
            fitting = (s for s in spares if (s.spread is not None) == hearsay.neighbours_agree)
            spare = next(fitting, spares[0])
        known = self.task.known_nodes or KnownNodes.of(self.data)  # type: ignore[arg-type]
        self.adopt(replace(self.task, known_nodes=known))
        if spare.num_nodes != len(known.ids):
            torch.manual_seed(derived_seed(self.seed, self._started))
            spare.resize(len(known.ids))
        at = [*choice.members].index(spare)
        history = self._train_one(spare, f"{name}[{at}]")
        is_better = workers.from_first(
            structure.is_clear_gain(rival_errors - self._val_errors(spare))
        )
        spare.fallback.fill_(rival)
        if not is_better:
            spare.resize(0)
        return at, history, is_better

    def _train_one(self, model: Module, name: str, rival: float = math.inf) -> History:
        histories, position = self.checkpoint.histories, self._started
        self._started += 1
        if position == len(histories):
            histories.append(History(name, label=label_of(model)))
        history, feed = histories[position], self._feed(model)
        if self.sampled_with is None and (fanouts := getattr(feed, "fanouts", None)):
            self.sampled_with = [*fanouts]
            if workers.rank() == 0:
                print(
                    f"fit: training on sampled neighbourhoods, with fanouts {self.sampled_with}",
                    file=sys.stderr,
                )
        seed = derived_seed(self.seed, position)
        if isinstance(model, DescriptorForest) and not history.is_finished:
            grow(feed, self.objective, self.metric, self.parts, history, seed)
            self.checkpoint.write({}, is_forced=True)
        elif not history.is_finished:
            waiting = max(len(self._members()) - position, 1)
            seconds = workers.from_first(max(self._deadline - time.perf_counter(), 1e-3) / waiting)
            recipe = recipe_for(feed, len(self.parts[0]), **self.given)
            recipe = replace(recipe, hopeless=_HOPELESS * rival, rival=rival, seconds=seconds)
            Training(feed, self.objective, self.metric, self.parts, recipe, history, seed).run(
                self.checkpoint, self.progress
            )
        return history

    @cached_property
    def _hearsay(self) -> Any:
        if not isinstance(self.data, GraphData):
            return None
        return workers.from_first(structure.hearsay(self.data, self.objective, self.parts))

    def _aims(self, precision: str | None) -> dict[str, str]:
        aims = {"loss": self.objective.loss, "metric": self.metric, "precision": precision}
        return {key: name_of(aim) for key, aim in aims.items() if aim is not None}

    def _weights_and_sides(self) -> dict[str, Tensor]:
        found = {"class weights": self.objective.weights, "sides": self.objective.sides}
        return {name: values for name, values in found.items() if values is not None}

    def _own_fields(self) -> dict[str, Tensor]:
        """The user's own tensors, if the model reads them."""
        data = self.data
        if isinstance(data, Questions):
            return {}
        items = (
            [data.extras] if isinstance(data, GraphData) else [g.to_dict() for g in data.originals]
        )
        if not items or not any(self._feed(m).caller.reads(items[0]) for m in self._members()):
            return {}
        return {
            f"{name} {at}": values
            for at, item in enumerate(items)
            for name, values in item.items()
            if isinstance(values, Tensor)
        }

    def _val_errors(self, member: Module) -> Tensor:
        rows = self.parts[1]
        predicted = Outputs(self.task, self.data, rows, is_shared=True).mean(member)
        return structure.squared_errors(self.task, predicted, self.y[rows])

    def adopt(self, task: Task) -> None:
        self.task = self.model.fitted_task = task  # type: ignore[assignment]

    def _feed(self, member: Module) -> Feed:
        return feed_for(
            member, self.task, self.data, self.fanouts, prefers_samples=workers.count() > 1
        )

    def _members(self) -> list[Module]:
        """Those that are sure to be trained."""
        return [member for member in _leaves(self.model) if not isinstance(member, IdNetwork)]


def label_of(model: Module) -> str:
    label = getattr(model, "label", None)
    return label if isinstance(label, str) else type(model).__name__


def _leaves(model: Module) -> list[Module]:
    if not isinstance(model, Committee):
        return [model]
    return [leaf for member in model.members for leaf in _leaves(member)]
