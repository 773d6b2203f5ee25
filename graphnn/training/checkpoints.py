"""The state of a run of `fit`, from which it goes on after a kill."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.nn import Module

from graphnn.data import container
from graphnn.data.readers.tables import PathLike
from graphnn.training import workers
from graphnn.training.report import History

State = dict[str, Tensor]

_WORK_PER_WRITE = 20  # training lasts at least this many times as long as writing


class Checkpoint:
    """Holds `model`, the `histories` of its members, and the named states of the one in training.

    `run` identifies the data and the settings. Without a `path`, nothing is read or written.
    """

    def __init__(self, path: PathLike | None, model: Module, run: str) -> None:
        self.path, self.model, self.run = path, model, run
        self.histories: list[History] = []
        self.states: dict[str, State] = {}
        self._due = 0.0
        if path is None:
            return
        found = workers.from_first(_read(path) if workers.rank() == 0 else None)
        if found is None:
            return
        description, self.states = found
        if description["run"] != run:
            raise ValueError(
                f"{path} is the checkpoint of a run with another model, data or settings; "
                "name another file, or delete it to start again"
            )
        model.load_state_dict(self.states.pop("model"))
        self.histories = [History(**history) for history in description["histories"]]

    def write(self, states: dict[str, State], is_forced: bool) -> None:
        start = time.perf_counter()
        if self.path is None or workers.rank() or not (is_forced or start >= self._due):
            return
        named = {"model": self.model.state_dict(), **states}
        tensors = {
            f"{part}/{name}": t for part, state in named.items() for name, t in state.items()
        }
        description = {"run": self.run, "histories": [*map(asdict, self.histories)]}
        container.write(self.path, "checkpoint", description, tensors)
        end = time.perf_counter()
        self._due = end + _WORK_PER_WRITE * (end - start)


def _read(path: PathLike) -> tuple[Any, dict[str, State]] | None:
    if not Path(path).expanduser().exists():
        return None
    description, tensors = container.read(path, "checkpoint")
    states: dict[str, State] = {}
    for key, values in tensors.items():
        part, _, name = key.partition("/")
        states.setdefault(part, {})[name] = values.clone()
    return description, states
