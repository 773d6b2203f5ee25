"""The state of a run of `fit`, from which it goes on after a kill."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data import container
from graphnn.data.readers.files import PathLike
from graphnn.data.schema.spelling import listed
from graphnn.runtime.evaluation import keeping_modes
from graphnn.training import workers
from graphnn.training.feeds import Feed
from graphnn.training.placement import device_of
from graphnn.training.report import History

State = dict[str, Tensor]

_LIBRARIES = ("torch", "torch_geometric", "graphnn")
_COMPARED_NUMBERS = 4_096
_WORK_PER_WRITE = 20  # training lasts at least this many times as long as writing


class Run(NamedTuple):
    settings: str
    """A checksum of the data, the settings and the model's layers."""
    behaviour: Tensor


class _Stop(NamedTuple):
    """Checksums of the weights that a model began a run with, and was left with."""

    start: str
    end: str


_STOPS: WeakKeyDictionary[Module, _Stop] = WeakKeyDictionary()


class Checkpoint:
    """Holds `model`, the `histories` of its members, and the named states of the one in training.

    It belongs to one `run`, from one set of initial weights. Without a `path`, nothing is read or
    written.
    """

    def __init__(self, path: PathLike | None, model: Module, run: Any, resume: bool) -> None:
        self.path, self.model, self.run = path, model, run
        self.histories: list[History] = []
        self.states: dict[str, State] = {}
        self._due = 0.0
        if path is None:
            return
        self._device = device_of(model).type
        self._code = _names_in_code(model)
        self._start = workers.from_first(container.checksum(model.state_dict()))
        found = workers.from_first(_read(path) if workers.rank() == 0 else None)
        if found is None:
            return
        description, self.states = found
        # Dropout draws differently on another kind of device.
        expected = self.states.pop("behaviour", {}).get(self._device, run.behaviour)
        if description["run"] != run.settings or not _is_close(run.behaviour, expected):
            raise ValueError(
                f"{path} is the checkpoint of a run with another model, data or settings; "
                "name another file, or delete it to start again"
            )
        changed = set(self._code) ^ set(description.get("code", self._code))
        if changed and not resume:
            raise ValueError(
                f"{path} is the checkpoint of another model, whose code differs in "
                f"{listed(sorted(changed))}. Pass resume=True if that changes no result."
            )
        start, weights = description.get("start", self._start), self.states.pop("model")
        is_continued = _STOPS.get(model) == _Stop(start, self._start)
        if not (resume or is_continued or self._start in (start, container.checksum(weights))):
            raise ValueError(
                f"{path} is the checkpoint of a model with other initial weights. Pass resume=True "
                "to go on from it all the same, or name another file to start from these weights."
            )
        self._start = start
        model.load_state_dict(weights)
        self.histories = [History(**history) for history in description["histories"]]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        """So that the same call on the same model, as after Ctrl-C in a notebook, goes on too."""
        if self.path is not None:
            _STOPS[self.model] = _Stop(self._start, container.checksum(self.model.state_dict()))

    def write(self, states: dict[str, State], is_forced: bool) -> None:
        start = time.perf_counter()
        if self.path is None or workers.rank() or not (is_forced or start >= self._due):
            return
        named = {"model": self.model.state_dict(), **states}
        named["behaviour"] = {self._device: self.run.behaviour}
        tensors = {
            f"{part}/{name}": t for part, state in named.items() for name, t in state.items()
        }
        description = {
            "run": self.run.settings,
            "start": self._start,
            "code": self._code,
            "histories": [*map(asdict, self.histories)],
        }
        container.write(self.path, "checkpoint", description, tensors)
        end = time.perf_counter()
        self._due = end + _WORK_PER_WRITE * (end - start)


def behaviour(feed: Feed, rows: Tensor) -> Tensor:
    """The outputs for `rows` in training, with fixed weights. They change with the model's code."""
    model, generator = feed.caller.model, torch.Generator().manual_seed(0)
    state = {name: values.clone() for name, values in model.state_dict().items()}
    devices = [feed.caller.device] * (feed.caller.device.type == "cuda")
    with keeping_modes(model), torch.no_grad(), torch.random.fork_rng(devices):
        try:
            for weight in model.parameters():
                if weight.is_floating_point():
                    draws = torch.randn(weight.shape, generator=generator, device="cpu")
                    is_matrix = weight.dim() > 1
                    weight.copy_(
                        draws / max(weight.shape[1:].numel(), 1) ** 0.5
                        if is_matrix
                        else 0.5 + draws / 10
                    )
            torch.manual_seed(0)
            model.train()
            return feed.caller(feed.inputs(rows, 0)).flatten()[:_COMPARED_NUMBERS].double().cpu()
        finally:
            model.load_state_dict(state)


def _names_in_code(model: Module) -> list[str]:
    """Those that the user's own modules use. Outputs would not show `detach`, or `relu6`."""
    names: set[str] = set()
    for part in model.modules():
        code = getattr(type(part).forward, "__code__", None)
        if code and (type(part).forward.__module__ or "").partition(".")[0] not in _LIBRARIES:
            names.update(code.co_names)
            names.update(getattr(v, "__name__", "") for v in vars(part).values() if callable(v))
    return sorted(names)


def _is_close(found: Tensor, expected: Tensor) -> bool:
    """Another processor may round differently."""
    size = float(expected.nan_to_num(0, 0, 0).abs().max())
    return found.shape == expected.shape and found.allclose(
        expected, 0, 1e-4 * size, equal_nan=True
    )


def _read(path: PathLike) -> tuple[Any, dict[str, State]] | None:
    if not Path(path).expanduser().exists():
        return None
    description, tensors = container.read(path, "checkpoint")
    states: dict[str, State] = {}
    for key, values in tensors.items():
        part, _, name = key.partition("/")
        states.setdefault(part, {})[name] = values.clone()
    return description, states
