"""Features that carry their grid through a model."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding

from graphnn.graph import Mesh
from graphnn.graph.structured import resampling, shared
from graphnn.graph.structured.sites import Sites
from graphnn.kernels.cpu_only.sites.op import to_planes, to_rows
from graphnn.ops.nodes.dropout import dropout
from graphnn.ops.pointwise import OPERATORS, is_pointwise, writes_in_place
from graphnn.runtime.memory import reshaped

HANDLERS: dict[Callable[..., Any], Callable[..., Any]] = {}
"""The torch functions that are not pointwise but take a `Signal`, and what runs for each."""
_FLATTENING = ("flatten", "view", "reshape")
"""These take its image, if that has no gaps, or if they give a row per sample for a `Linear`."""


class Signal:
    """Channels at the present sites of a `Grid` or a `Mesh`, for a batch; made by their `signal`.

    Layers on grids take one and return one. So do pointwise functions, `torch.cat` along the
    channels, and the functional forms of those layers. A tensor beside it must be the same at
    every site, such as one of shape [C, 1, 1].
    """

    __slots__ = ("grid", "values")
    __iter__ = None  # or Python would iterate by indexing

    def __init__(self, grid: Sites, values: Tensor) -> None:
        # `rows()` on a mask or a mesh, and otherwise `dense()`, which torch's operators take.
        self.grid, self.values = grid, values

    @staticmethod
    def from_dense(grid: Sites, x: Tensor) -> "Signal":
        if not isinstance(x, Tensor):
            raise TypeError(f"a signal is made from a tensor, not from {type(x).__name__}")
        if x.shape[2:] != grid.dense_size or grid.num_samples not in (None, x.shape[0]):
            wanted = ", ".join(map(str, [grid.num_samples or "B", "C", *grid.dense_size]))
            raise ValueError(f"a signal on {grid} has shape [{wanted}], not {list(x.shape)}")
        grid = grid.to(x.device)
        return Signal(grid, _rows(grid, x) if grid.keeps_rows else x)

    @staticmethod
    def from_rows(grid: Sites, rows: Tensor) -> "Signal":
        return Signal(grid, rows if grid.keeps_rows else _dense(grid, rows))

    def dense(self) -> Tensor:
        """[B, C, *size], with zeros at the absent sites; on a mesh, [B, C, N]."""
        return _dense(self.grid, self.values) if self.grid.keeps_rows else self.values

    def image(self) -> Tensor:
        """[B, C, *size]. A mesh is read at those pixels, which on a sphere are equirectangular."""
        from graphnn.ops import messages, propagate
        from graphnn.ops.edge_data import Interpolated

        graph = shared.on_grid(self.grid, resampling.to_image, ())
        if graph is None:
            return self.dense()
        return propagate(graph, messages.weighted, src=self, edge=Interpolated()).dense()

    def rows(self) -> Tensor:
        """[num_sites, B, C]; with a mask per sample, [num_sites, 1, C]."""
        return self.values if self.grid.keeps_rows else _rows(self.grid, self.values)

    @property
    def shape(self) -> torch.Size:
        """That of `image()`."""
        if not self.grid.keeps_rows:
            return self.values.shape
        samples = self.grid.num_samples
        batch = self.values.shape[1] if samples is None else samples
        return torch.Size((batch, self.values.shape[2], *self.grid.size))

    @property
    def ndim(self) -> int:
        return len(self.grid.size) + 2

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def to(self, *arguments: Any, **options: Any) -> "Signal":
        values = self.values.to(*arguments, **options)
        return Signal(self.grid.to(values.device), values)

    def dropout(self, p: float) -> "Signal":
        return Signal(self.grid, dropout(self.values, p))

    def __repr__(self) -> str:
        return f"Signal(shape={list(self.shape)}, dtype={self.values.dtype}, grid={self.grid})"

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "device", "requires_grad", "is_cuda", "is_floating_point"):
            return getattr(self.values, name)
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"a Signal has no attribute {name!r}")
        if not callable(getattr(Tensor, name)):
            raise AttributeError(_refusal(name))
        return partial(_apply, getattr(Tensor, name), self)

    def __bool__(self) -> bool:
        raise TypeError(_refusal("bool"))

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _apply(function, *args, **(kwargs or {}))


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: _apply(getattr(Tensor, name), *operands)


for _name in (*OPERATORS, "__getitem__", "__setitem__", "__matmul__"):
    setattr(Signal, _name, _operator(_name))


def _rows(grid: Sites, x: Tensor) -> Tensor:
    # A shared mask makes the batch part of each site's row.
    samples, batch = (1, x.shape[0]) if grid.num_samples is None else (x.shape[0], 1)
    planes = x.reshape(samples, batch * x.shape[1], math.prod(grid.dense_size))
    rows = to_rows(planes, grid.places() if grid.is_masked else None)
    return rows.unflatten(1, (batch, x.shape[1]))


def _dense(grid: Sites, rows: Tensor) -> Tensor:
    samples = 1 if grid.num_samples is None else grid.num_samples
    places = grid.places() if grid.is_masked else None
    planes = to_planes(rows.flatten(1), places, samples, math.prod(grid.dense_size))
    return reshaped(planes, (samples * rows.shape[1], rows.shape[2], *grid.dense_size))


def _refusal(name: str) -> str:
    return f"{name} cannot take a Signal in this way; call .dense() or .image() on it first"


def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    name = getattr(function, "__name__", str(function))
    if function in HANDLERS and (out := HANDLERS[function](*args, **kwargs)) is not NotImplemented:
        return out
    signals = [x for x in (*args, *kwargs.values()) if isinstance(x, Signal)]
    if not (signals and is_pointwise(name, args)):
        is_pixel = all(set(x.grid.size) == {1} for x in signals)  # as good as a plain tensor
        if signals and (is_pixel or name in _FLATTENING):
            out = _call(function, args, kwargs, lambda x: x.image() if type(x) is Signal else x)
            is_by_sample = not is_pixel and out.dim() == 2 and len(out) == signals[0].shape[0]
            if is_pixel or is_by_sample or signals[0].grid.fills_image:
                return out
        raise TypeError(_refusal(name))
    if writes_in_place(name) and not isinstance(args[0], Signal):
        raise TypeError(f"{name} cannot write a Signal into a tensor; call .dense() on it first")
    lead = _leading(signals)
    return Signal(lead.grid, _call(function, args, kwargs, partial(_beside, lead)))


def _leading(signals: list[Signal]) -> Signal:
    """That whose sites the result has: one on a mesh, beside which the others may be images."""
    return next((x for x in signals if type(x.grid) is Mesh), signals[0])


def _call(function: Any, args: Any, kwargs: Any, convert: Callable[[Any], Any]) -> Any:
    return function(*map(convert, args), **{key: convert(x) for key, x in kwargs.items()})


def _beside(signal: Signal, operand: Any) -> Any:
    """`operand` laid out like the values of `signal`."""
    grid = signal.grid
    if type(grid) is Mesh and (image := _as_image(operand, grid.size)) is not None:
        return grid.from_image(image).values
    if isinstance(operand, Signal):
        if operand.grid is not grid and operand.grid != grid:
            raise ValueError(
                f"the signals have different sites: {grid} and {operand.grid}; "
                "call .dense() on them first"
            )
        return operand.values
    if not isinstance(operand, Tensor) or operand.dim() == 0:
        return operand
    shape = (*[1] * (signal.ndim - operand.dim()), *operand.shape)
    if len(shape) > signal.ndim or set(shape[2:]) != {1}:
        raise TypeError(
            f"a tensor of shape {list(operand.shape)} differs from site to site; put it on the "
            "grid with grid.signal(), or call .dense() on the Signal"
        )
    if not grid.keeps_rows:
        return operand
    if grid.num_samples is None or shape[0] == 1:
        return operand.reshape(1, *shape[:2])
    if shape[0] != grid.num_samples:
        raise ValueError(f"a tensor for {shape[0]} samples does not fit {grid}")
    return embedding(grid.places() // math.prod(grid.size), operand.reshape(shape[:2])).unsqueeze(1)


def _as_image(operand: Any, size: tuple[int, ...]) -> Tensor | None:
    """[B, C, *size], for such as a pooled branch that was brought back to that size."""
    if isinstance(operand, Signal) and not operand.grid.keeps_rows:
        operand = operand.values
    is_image = isinstance(operand, Tensor) and operand.is_floating_point() and operand.dim() <= 4
    if not (is_image and operand.shape[-2:] == size != (1, 1)):
        return None
    return operand.reshape(*[1] * (4 - operand.dim()), *operand.shape)


def _concatenate(tensors: Any, dim: int = 0, axis: int | None = None) -> Any:
    first = _leading([x for x in tensors if isinstance(x, Signal)])
    is_channels = (dim if axis is None else axis) in (1, 1 - first.ndim)
    if not is_channels or not all(
        isinstance(x, Signal) or type(first.grid) is Mesh for x in tensors
    ):
        raise TypeError("only Signals are joined, along the channels; call .dense() on them first")
    parts = [_beside(first, x) for x in tensors]
    return Signal(first.grid, torch.cat(parts, 2 if first.grid.keeps_rows else 1))


def _prelu(input: Signal, weight: Tensor) -> Signal:
    x = input.values
    if input.grid.keeps_rows:
        return Signal(input.grid, torch.prelu(x.flatten(0, 1), weight).view(x.shape))
    return Signal(input.grid, torch.prelu(x, weight))


HANDLERS.update(dict.fromkeys((torch.cat, torch.concat, torch.concatenate), _concatenate))
HANDLERS.update(dict.fromkeys((torch.prelu, Tensor.prelu), _prelu))
