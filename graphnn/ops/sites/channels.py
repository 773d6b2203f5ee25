"""Torch functions on a `Signal` that work along its channels, or on all its sites alike."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from graphnn.ops.pointwise import is_pointwise
from graphnn.ops.sites.signal import Signal


def _as_planes(x: Signal) -> Tensor:
    """A view [B, C, sites, 1...]. With a mask per sample, B is 1."""
    if not x.grid.keeps_rows:
        return x.values
    return x.values.permute(1, 2, 0)[(..., *[None] * (x.ndim - 3))]


def _from_planes(grid: Any, planes: Any) -> Any:
    if not isinstance(planes, Tensor):
        return type(planes)([_from_planes(grid, each) for each in planes])
    return Signal(grid, planes.flatten(2).permute(2, 0, 1) if grid.keeps_rows else planes)


def along_channels(function: Any, axis_at: int, x: Any, *args: Any, **options: Any) -> Any:
    """If its `dim`, which is argument `axis_at` after `x`, is the channels' and stays an axis."""
    dim = args[axis_at] if axis_at < len(args) else options.get("dim", options.get("axis"))
    if type(x) is not Signal or isinstance(dim, Tensor | Signal):
        return NotImplemented
    if dim not in (1, 1 - x.ndim, (1,), [1]):
        return NotImplemented
    out = function(_as_planes(x), *args, **options)
    first = out if isinstance(out, Tensor) else out[0]
    return _from_planes(x.grid, out) if first.dim() == x.ndim else NotImplemented


def at_each_site(function: Any, x: Signal, *args: Any, **options: Any) -> Any:
    return _from_planes(x.grid, function(_as_planes(x), *args, **options))


def over_all_sites(function: Any, x: Signal, *args: Any, **options: Any) -> Any:
    """A norm, whose statistics are those of a sample's present sites."""
    if x.grid.num_samples is not None:
        return NotImplemented
    # With a last axis of size 1, torch's instance norm mistakes the layout of its gradient.
    planes = _as_planes(x).flatten(2).contiguous() if x.grid.keeps_rows else x.values
    return _from_planes(x.grid, function(planes, *args, **options))


def sliced(x: Any, index: Any) -> Any:
    """`x[:, first:last]`"""
    if type(x) is not Signal or not isinstance(index, tuple) or len(index) < 2:
        return NotImplemented
    is_whole = all(at is ... or at == slice(None) for at in (index[0], *index[2:]))
    if not (is_whole and isinstance(index[0], slice) and isinstance(index[1], slice | list)):
        return NotImplemented
    return _from_planes(x.grid, _as_planes(x)[:, index[1]])


def _order(axes: tuple[Any, ...], options: dict[str, Any]) -> list[int]:
    given = options.get("dims", axes[0] if len(axes) == 1 else axes)
    return [axis % len(given) for axis in given]


def to_channels_last(x: Signal, *axes: Any, **options: Any) -> Any:
    if _order(axes, options) != [0, *range(2, x.ndim), 1] or x.grid.num_samples is not None:
        return NotImplemented
    return ChannelsLast.of(x.grid, _as_planes(x).movedim(1, -1))


class ChannelsLast(Tensor):
    """A `Signal` between two permutations, as in ConvNeXt. It takes only work on its last axis."""

    grid: Any

    @staticmethod
    def of(grid: Any, values: Tensor) -> "ChannelsLast":
        last = values.as_subclass(ChannelsLast)
        last.grid = grid
        return last

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, options = function.__name__, kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            x = next((each for each in args if isinstance(each, cls)), None)
            out = function(*args, **options)
            if x is not None and (type(out) is torch.Size or not isinstance(out, Tensor | tuple)):
                return out
            if x is not None and name == "permute":
                if _order(args[1:], options) == [0, x.dim() - 1, *range(1, x.dim() - 1)]:
                    return _from_planes(x.grid, out)
            elif x is not None and _is_by_site(name, args, options):
                return cls.of(x.grid, out)
        raise TypeError(f"{name} cannot take a permuted Signal; call .image() on it first")


def _is_by_site(name: str, args: Any, options: dict[str, Any]) -> bool:
    if name in ("layer_norm", "rms_norm"):
        return len(args[1] if len(args) > 1 else options["normalized_shape"]) == 1
    return name in ("linear", "to") or is_pointwise(name, args)


def _handlers() -> dict[Any, Any]:
    axes = dict.fromkeys("softmax log_softmax max min argmax argmin var std mean sum".split(), 0)
    axes |= {"amax": 0, "amin": 0, "cumsum": 0, "norm": 1, "chunk": 1, "split": 1}
    found: dict[Any, Any] = {
        getattr(owner, name): partial(along_channels, getattr(owner, name), at)
        for name, at in axes.items()
        for owner in (torch, Tensor, functional)
        if hasattr(owner, name)
    }
    found[functional.normalize] = partial(along_channels, functional.normalize, 1)
    for name in ("local_response_norm", "channel_shuffle", "group_norm", "instance_norm"):
        handler = over_all_sites if name in ("group_norm", "instance_norm") else at_each_site
        found[getattr(functional, name)] = partial(handler, getattr(functional, name))
    found |= dict.fromkeys((torch.permute, Tensor.permute), to_channels_last)
    return found | {Tensor.__getitem__: sliced}


CHANNEL_HANDLERS = _handlers()
