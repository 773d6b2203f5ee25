"""A model as one file, which holds no code."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import get_ident
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn import models
from graphnn.data import container
from graphnn.data.readers.files import PathLike
from graphnn.models.base import Model
from graphnn.training.stored_tasks import restored_task, stored_task, task_of_format_1

_CLASSES = {
    name: c for name, c in vars(models).items() if isinstance(c, type) and issubclass(c, Model)
}
_ACTIVATIONS = {name: getattr(torch.nn, name) for name in torch.nn.modules.activation.__all__}
_UNSET = ("training", "in_features")  # no argument sets them, if the first call gives the width
_SPARE_NUMBERS = 10_000
_TASK = ".task"  # no weight's name starts with a dot


def save(model: Module, path: PathLike) -> None:
    """Write the weights, configuration and fitted task to a safetensors file, atomically."""
    if not isinstance(model, Module):
        raise TypeError(f"save takes a model and then a path, not {type(model).__name__} first")
    task = getattr(model, "fitted_task", None)
    model = getattr(model, "_orig_mod", model)  # inside torch.compile
    for name, weight in model.named_parameters():
        if torch.nn.parameter.is_lazy(weight):
            raise ValueError(f"{name} has no size yet: call the model, so that it uses that weight")
    description = {"class": type(model).__name__, "config": _faithful_config(model)}
    tensors = dict(model.state_dict())
    if task:
        tensors[_TASK] = container.as_tensor(stored_task(task))
    container.write(path, "model", description, tensors, task.inputs if task else ())


def load(path: PathLike, into: Module | None = None) -> Any:
    """The saved model, on the CPU and in evaluation mode.

    A model of your own class has only its weights and task in the file. Build it again, and pass
    it as `into`.
    """
    description, state = container.read(path, "model")
    try:
        task = None
        if _TASK in state:
            task = restored_task(container.from_tensor(state.pop(_TASK)))
        elif description.get("task"):
            task = task_of_format_1(description["task"], state)
        if into is None and description["config"] is None:
            raise ValueError(f"build its {description['class']} again, and pass that as into=")
        with _limited_to(sum(values.numel() + 1 for values in state.values())):
            model = _built(description["config"]) if into is None else into
        if into is None:
            state = {name: values.clone() for name, values in state.items()}
        _check_shapes(model, state)
        model.load_state_dict(state, assign=into is None)
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} cannot be loaded: {error}") from error
    if task:
        model.fitted_task = replace(task, paths=(Path(path).expanduser().resolve(),))
    return model.eval()


def _faithful_config(model: Module) -> Any:
    """What builds `model` again, or None."""
    if type(model) not in _CLASSES.values():
        return None
    try:
        config = _described(model)
        again = _built(config)
        _check_shapes(again, model.state_dict())
        if [*_settings(again)] != [*_settings(model)]:
            raise ValueError("it was changed after it was built")
    except (TypeError, ValueError) as error:
        warnings.warn(f"this model will need load(path, into=model): {error}", stacklevel=3)
        return None
    return config


def _settings(model: Module) -> Iterator[Any]:
    """Each part's class, and the numbers and text that it holds."""
    for part in model.modules():
        yield getattr(part, "cls_to_become", None) or type(part)
        for name, value in sorted(vars(part).items()):
            if isinstance(value, str | int | float) and name not in _UNSET and name[0] != "_":
                yield name, value


def _described(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [*map(_described, value)]
    if isinstance(value, dict):
        return {"kwargs": {name: _described(option) for name, option in value.items()}}
    if isinstance(value, Model) and type(value) in _CLASSES.values():
        args, kwargs = value.arguments
        return {"model": type(value).__name__, "args": _described(args), **_described(kwargs)}
    if isinstance(value, type) and value in _ACTIVATIONS.values():
        return {"activation": value.__name__}
    raise TypeError(f"a file cannot describe its {type(value).__name__} without holding code")


def _built(config: Any) -> Any:
    if isinstance(config, list):
        return tuple(map(_built, config))
    if not isinstance(config, dict):
        return config
    if "activation" in config:
        return _ACTIVATIONS[config["activation"]]
    if "model" not in config:
        return {name: _built(option) for name, option in config["kwargs"].items()}
    if config["model"] not in _CLASSES:
        raise ValueError(f"this release has no model {config['model']!r}; upgrade graphnn")
    kwargs = _built({"kwargs": config["kwargs"]})
    with torch.random.fork_rng(devices=[]):
        return _CLASSES[config["model"]](*_built(config["args"]), **kwargs)


@contextmanager
def _limited_to(numbers: int) -> Iterator[None]:
    """Stops a small file from describing a model that would fill the memory."""
    thread, left = get_ident(), [4 * numbers + _SPARE_NUMBERS]

    def count(module: Module, name: str, weight: Tensor) -> None:
        if get_ident() == thread and not torch.nn.parameter.is_lazy(weight):
            left[0] -= weight.numel() + 1
            if left[0] < 0:
                raise ValueError("it describes a far larger model than it has weights for")

    with torch.nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def _check_shapes(model: Module, state: dict[str, Tensor]) -> None:
    """torch would copy the weights that fit before it complains about the others."""
    own = model.state_dict()
    for name in sorted(own.keys() | state.keys()):
        if name not in own or name not in state:
            raise ValueError(f"only the {'model' if name in own else 'file'} has the weight {name}")
        takes_any_shape = torch.nn.parameter.is_lazy(own[name]) or not own[name].numel()
        if not takes_any_shape and own[name].shape != state[name].shape:
            raise ValueError(f"{name} has shape {[*state[name].shape]}, not {[*own[name].shape]}")
