"""A device that stands in for a GPU: it refuses mixed devices, and counts waits and launches.

Its tensors are plain ones, whose memory is the host's. torch's operators run there as on the CPU,
and Triton's kernels in its interpreter. So it shows neither speed nor races.

`install` changes torch for good. Call it in a process of its own, before Triton is imported.
"""

import ctypes
import os
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, partialmethod
from operator import methodcaller
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.utils import dlpack
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

from benchmarks.interpreter import mend_interpreter

NAME = "standin"
# The interpreter is slow to start a program, and to go round a loop.
SEGMENT_EDGES, TILE_NUMBERS = 8, 1 << 16

_DLPACK_CPU, _DLPACK_OTHER = 1, 12
_FREE = {"empty", "empty_strided", "record_stream"}
_VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex")
_WAITING = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"),
}
"""On CUDA these wait for the device, to learn a value or the size of their result."""
_WIDE = ("layer_norm", "group_norm")
_INDEXING = {"index", "index_put_", "_index_put_impl_"}

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass
class Counts:
    runs_kernels: bool
    waits: list[str] = field(default_factory=list)
    """What waited, and where."""
    launches: list[str] = field(default_factory=list)
    """Triton's kernels, copies, and torch's operators other than views and allocations."""
    programs: list[int] = field(default_factory=list)
    """For each of the launches, those of a Triton kernel; otherwise 0."""


_counting: list[Counts] = []
_pinned: "weakref.WeakValueDictionary[int, Tensor]" = weakref.WeakValueDictionary()
_libraries: list[torch.library.Library] = []


@contextmanager
def counting(runs_kernels: bool = True) -> Iterator[Counts]:
    """Without Triton's kernels it is far quicker, and their results are NaN."""
    _counting.append(counts := Counts(runs_kernels))
    try:
        yield counts
    finally:
        _counting.pop()


def _launch(name: str, programs: int = 0) -> None:
    for counts in _counting:
        counts.launches.append(name)
        counts.programs.append(programs)


def _wait(name: str) -> None:
    for counts in _counting:
        callers = [each for each in traceback.extract_stack() if each.filename != __file__]
        ours = [each for each in callers if "site-packages" not in each.filename] or callers
        counts.waits.append(f"{name} at {ours[-1].filename}:{ours[-1].lineno}" if ours else name)


def _relabelled(x: Tensor, device_type: int) -> Tensor:
    """The same memory on another device. A DLPack tensor has that after its address."""
    capsule = dlpack.to_dlpack(x)
    address = _capsule_pointer(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
    (ctypes.c_int32 * 2).from_address(address)[:] = device_type, 0
    return torch._C._from_dlpack(capsule)


def _on_host(x: Tensor) -> Tensor:
    return x if x.is_cpu else _relabelled(x.detach(), _DLPACK_CPU)


def _on_device(x: Tensor) -> Tensor:
    if x.layout != torch.strided:
        raise NotImplementedError("the stand-in has no sparse tensors")
    return _relabelled(x.clone() if x._is_zerotensor() else x, _DLPACK_OTHER)  # which has no memory


def _run(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Any operator of torch, on the host."""
    name = op._schema.name.removeprefix("aten::")
    _check(name, args, kwargs)
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    host_args, host_kwargs = tree_map_only(Tensor, _on_host, (args, kwargs))
    given = zip(tree_leaves((host_args, host_kwargs)), tree_leaves((args, kwargs)), strict=True)
    originals = {id(alias): x for alias, x in given if isinstance(x, Tensor)}
    for key, out in kwargs.items():
        if isinstance(out, Tensor) and not out.numel():  # the operator may give it a size
            host_kwargs[key] = host_kwargs[key].clone()
            originals[id(host_kwargs[key])] = out

    def returned(x: Tensor) -> Tensor:
        original = originals.get(id(x))
        if original is None:
            return _on_device(x)
        return original if original.shape == x.shape else _take_memory(original, x)

    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        results = op(*map(_as_declared, host_args, op._schema.arguments), **host_kwargs)
    if name == "empty" and results.is_floating_point():
        results.fill_(torch.nan)  # so that reading what nothing wrote shows
    return tree_map_only(Tensor, returned, results)


def _as_declared(value: Any, argument: Any) -> Any:
    """A number that torch has wrapped as a tensor arrives here unwrapped."""
    if isinstance(value, int | float) and isinstance(argument.type, torch.TensorType):
        return torch.tensor(value, dtype=type(value), device="cpu")
    return value


def _check(name: str, args: Any, kwargs: Any) -> None:
    """Count the operator, and refuse it where CUDA would."""
    indices = [x for x in args[1] if x is not None] if name in _INDEXING else []
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
    on_host = [x for x in tensors if x.is_cpu and x.dim()]
    if any(all(x is not index for index in indices) for x in on_host):
        raise RuntimeError(f"{name} got tensors on two devices, cpu and {NAME}")
    lacks_size = name == "repeat_interleave" and kwargs.get("output_size") is None
    if name in _WAITING or lacks_size or on_host or any(x.dtype == torch.bool for x in indices):
        _wait(name)
    if name not in _FREE:
        _launch(name)


def _take_memory(x: Tensor, host: Tensor) -> Tensor:
    layout = host.storage_offset(), host.shape, host.stride()
    return _as_on_cpu(torch.ops.aten.set_.source_Tensor, x, _on_device(host)).as_strided_(
        layout[1], layout[2]
    )


def _as_on_cpu(op: Any, *args: Any, **kwargs: Any) -> Any:
    """An operator that only changes how memory is seen."""
    return op.redispatch(DispatchKeySet(DispatchKey.CPU), *args, **kwargs)


def _resize(x: Tensor, size: list[int], memory_format: Any = None) -> Tensor:
    return x if list(x.shape) == list(size) else _take_memory(x, torch.empty(size, dtype=x.dtype))


def _copy(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    is_queued = non_blocking and source.is_cpu and source.data_ptr() in _pinned
    if source.is_cpu != target.is_cpu and not is_queued and source.numel():
        _wait("a copy to the device" if source.is_cpu else "a copy to the host")
    _launch("copy")
    with torch.no_grad():
        _on_host(target).copy_(_on_host(source))
    return target


def _deep_copy(x: Tensor, usual: Any, memo: dict[int, Any]) -> Tensor:
    """torch would ask the device's allocator, and this one has none."""
    if x.device.type != NAME:
        return usual(x, memo)
    return x.detach().clone().requires_grad_(x.requires_grad)


def _reduced(x: Tensor, usual: Any, protocol: int) -> Any:
    """For pickle, for the same reason."""
    return (methodcaller("to", NAME), (x.cpu(),)) if x.device.type == NAME else usual(x, protocol)


def _pin(x: Tensor) -> Tensor:
    pinned = x.clone()
    _pinned[pinned.data_ptr()] = pinned
    return pinned


class _Module(_DummyBackendModule):
    """What torch asks of a device, as `torch.standin`. Its random numbers are the CPU's."""

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device: Any = None) -> Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: Tensor, device: Any = None) -> None:
        torch.set_rng_state(state)

    def synchronize(self, device: Any = None) -> None:
        _wait("synchronize")

    @contextmanager
    def device(self, device: Any) -> Iterator[None]:
        yield

    def get_device_properties(self, device: Any) -> Any:
        return SimpleNamespace(total_memory=16 << 30)


def _cast(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Autocast: products are narrow, and a few others wide."""
    dtype = torch.float32 if op.__name__.startswith(_WIDE) else torch.get_autocast_dtype(NAME)

    def narrowed(x: Tensor) -> Tensor:
        return x.to(dtype) if x.is_floating_point() and x.dtype != torch.float64 else x

    with torch.autocast(NAME, enabled=False):
        return op(*tree_map_only(Tensor, narrowed, args), **kwargs)


def _register_with_torch() -> None:
    _setup_privateuseone_for_python_backend(NAME, _Module())
    aten = torch.ops.aten
    rest, named = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend([rest, named])
    rest.fallback(_run, "PrivateUse1")
    rest.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in _VIEWS:
        named.impl(name, partial(_as_on_cpu, getattr(aten, name).default), "PrivateUse1")
    for op in (aten.is_set_to.default, aten.set_.source_Tensor):
        named.impl(op, partial(_as_on_cpu, op), "PrivateUse1")
    named.impl(aten.set_.source_Storage_storage_offset, _set_storage, "PrivateUse1")
    named.impl("_copy_from", _copy, "PrivateUse1")
    named.impl("resize_", _resize, "PrivateUse1")
    for op in (aten.convolution.default, aten.convolution_backward.default):
        named.impl(op, partial(_run, op), "PrivateUse1")
    for name in ("linear", "matmul", "mm", "bmm", "addmm", *_WIDE):
        named.impl(name, partial(_cast, getattr(aten, name).default), "AutocastPrivateUse1")
    Tensor.__deepcopy__ = partialmethod(_deep_copy, Tensor.__deepcopy__)
    Tensor.__reduce_ex__ = partialmethod(_reduced, Tensor.__reduce_ex__)
    torch.nn.Module._apply = partialmethod(_keeping_lazy, torch.nn.Module._apply)
    Tensor.pin_memory = _pin
    Tensor.is_pinned = lambda x: x.data_ptr() in _pinned


def _keeping_lazy(module: Any, apply: Any, *args: Any, **options: Any) -> Any:
    """A real GPU takes a parameter's data in place, so that a lazy one stays lazy."""
    lazy = [name for name, own in module._parameters.items() if torch.nn.parameter.is_lazy(own)]
    apply(module, *args, **options)
    for name in lazy:
        moved = module._parameters[name]
        options = {"device": moved.device, "dtype": moved.dtype}
        module._parameters[name] = torch.nn.UninitializedParameter(**options)
    return module


def _set_storage(*args: Any) -> Tensor:
    return _as_on_cpu(torch.ops.aten.set_.source_Storage_storage_offset, *args)


def _count_triton(launcher: Callable[..., Any]) -> Callable[..., None]:
    def launch(kernel: Any, *args: Any, **kwargs: Any) -> None:
        name = kernel.fn.__name__
        if any(isinstance(x, Tensor) and x.is_cpu for x in args):
            raise ValueError(f"{name} got a tensor on the CPU")
        _launch(name, kernel.grid[0])
        if all(counts.runs_kernels for counts in _counting):
            launcher(kernel, *args, **kwargs)

    return launch


def _tall_tile(launcher: Any, segments: Any) -> Any:
    from graphnn.kernels.cuda_tiles import TILES

    key = launcher.key(segments)
    tile = TILES[key]
    most = max(TILE_NUMBERS // (key[1] * tile.edges), 1)
    return tile._replace(rows=min(1 << segments.count.bit_length(), most), unroll=1)


def _register_with_graphnn() -> None:
    """It takes every choice that CUDA does."""
    from triton.runtime.interpreter import GridExecutor

    from graphnn.graph import csr
    from graphnn.graph.spatial import products
    from graphnn.kernels import devices
    from graphnn.kernels.program.cuda import Launcher
    from graphnn.ops.routes import limits
    from graphnn.runtime import transfers

    tables = limits.CHUNK_NUMBERS, limits.LIFTED_NUMBERS, *limits._SLOWDOWN.values()
    for table in (*tables, products.SCORES_AT_ONCE):
        table[NAME] = table["cuda"]
    devices.VERSIONS[NAME] = "cuda"
    transfers.GPUS.add(NAME)
    csr.SEGMENT_EDGES[NAME] = SEGMENT_EDGES
    Launcher.tile = _tall_tile
    GridExecutor.__call__ = _count_triton(GridExecutor.__call__)
    # It would copy the arguments to the host and back.
    GridExecutor._init_args_hst = lambda kernel, args, kwargs: (args, kwargs)
    GridExecutor._restore_args_dev = lambda *copies: None


def device_for_tests() -> str | None:
    """A GPU if there is one. `GRAPHNN_STAND_IN=1` asks for this device in its place."""
    if os.environ.get("GRAPHNN_STAND_IN"):
        return NAME
    return "cuda" if torch.cuda.is_available() else None


def install() -> torch.device:
    if not _libraries:
        is_too_late = "triton" in sys.modules and "TRITON_INTERPRET" not in os.environ
        assert not is_too_late, "Triton would not use its interpreter"
        os.environ["TRITON_INTERPRET"] = "1"
        _register_with_torch()
        mend_interpreter(setattr)
        _register_with_graphnn()
    return torch.device(NAME, 0)
