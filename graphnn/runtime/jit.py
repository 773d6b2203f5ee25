"""Compiles CPU kernels with Numba and runs them on torch's own threads.

A second thread pool would fight torch's for the cores, ignore `torch.set_num_threads` and
abort in forked workers. So a kernel is a C callback, handed to `torch_parallel_for` from
torch's stable C interface. A thread first takes the share of the tasks that torch gives it, whose
rows torch's last operator left in its cache. Then it takes any others that have not been begun.
"""

import ctypes
import hashlib
import struct
import sys
from array import array
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType, NoneType
from typing import Any

import llvmlite
import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.extending import intrinsic
from torch import Tensor

from graphnn.runtime.interrupts import uninterrupted
from graphnn.runtime.kernel_cache import KernelCache, PrivateCache
from graphnn.runtime.processor import TARGET
from graphnn.runtime.simd import ELEMENTS

Pointer = Any  # a tensor's first element, as a kernel sees it
Argument = Tensor | int | float | None
Body = Callable[..., None]

_LIBRARY = {"win32": "torch_cpu.dll", "darwin": "libtorch_cpu.dylib"}
_parallel_for = ctypes.CDLL(
    str(Path(torch.__file__).parent / "lib" / _LIBRARY.get(sys.platform, "libtorch_cpu.so"))
).torch_parallel_for
_parallel_for.argtypes = (*[ctypes.c_int64] * 3, ctypes.c_void_p, ctypes.c_void_p)

_HEADER = 2  # words before the arguments: the address of a byte for each task, and their number
_TYPES: dict[Any, Any] = {
    NoneType: types.none,
    int: types.int64,
    float: types.float64,
    **{dtype: types.CPointer(element) for dtype, element in ELEMENTS.items()},
}
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""Decorates a function that only kernels call, which saves compiling a way in from Python."""


class Kernel:
    """Decorates `build(*constants)`, which returns `body(task, *arguments)` or an intrinsic.

    One version is compiled, and cached on disk, per set of constants and argument types.
    Tensors arrive as pointers, so they must be contiguous and their sizes checked.
    """

    def __init__(self, build: Callable[..., Body], is_private: bool = False) -> None:
        self._build, self._is_private = build, is_private
        self._versions: dict[Hashable, Version] = {}

    def __call__(self, constants: tuple[Hashable, ...], tasks: int, *arguments: Argument) -> None:
        kinds: Any = [*map(type, arguments)]
        words: Any = [*arguments]
        for at, kind in enumerate(kinds):
            if kind is NoneType:
                words[at] = 0
            elif kind is not int and kind is not float:
                kinds[at], words[at] = words[at].dtype, words[at].data_ptr()
        self.version(constants, tuple(kinds))(tasks, *words)

    def version(self, constants: tuple[Hashable, ...], kinds: tuple[Any, ...]) -> "Version":
        """For arguments of these kinds: a tensor's dtype, or else Python's type."""
        found = self._versions.get((constants, kinds))
        if found is None:
            with uninterrupted():
                callback = _compile(self._build, constants, kinds, self._is_private)
                found = self._versions.setdefault((constants, kinds), Version(callback, kinds))
        return found


class Version:
    """A compiled kernel, called with the number of tasks, and with addresses for its tensors."""

    def __init__(self, callback: CFunc, kinds: tuple[Any, ...]) -> None:
        layout = struct.Struct("qq" + "".join("d" if kind is float else "q" for kind in kinds))
        self.callback, self._address = callback, callback.address
        self._pack, self._block_type = layout.pack_into, ctypes.c_char * layout.size

    def __call__(self, tasks: int, *words: int | float) -> None:
        block, is_taken = self._block_type(), array("B", bytes(tasks))
        self._pack(block, 0, is_taken.buffer_info()[0], tasks, *words)
        if _parallel_for(0, tasks, 1, self._address, block):
            raise RuntimeError("torch could not start its threads")


def _compile(build: Callable[..., Body], constants: tuple, kinds: tuple, is_private: bool) -> CFunc:
    # Numba's cache neither sees the helpers that a kernel calls nor locks its index. A name
    # per version, source text and processor keeps stale and concurrently written entries apart.
    compiler = numba.__version__, llvmlite.__version__, TARGET
    identity = repr((build.__module__, constants, kinds, _source_digest(), compiler))
    name = f"{build.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:24]}"
    body = build(*constants)
    body.__qualname__ = f"{name}_body"
    scope = {
        "__name__": __name__,
        "_take": _take,
        "_unpack": _unpacker(kinds),
        "_body": helper(body) if isinstance(body, FunctionType) else body,
    }
    entry = FunctionType(_work.__code__, scope)
    entry.__qualname__ = name
    signature = (types.int64, types.int64, types.CPointer(types.int64)), types.void
    callback = CFunc(entry, signature, locals={}, options=_OPTIONS)
    with suppress(RuntimeError):  # no folder is writable: compile in every process
        cache_type = PrivateCache if is_private else KernelCache
        callback._cache = cache_type(entry)  # type: ignore[attr-defined]
    callback.compile()
    return callback


# Each version of `_work` gets its own, in `_compile`.
_unpack: Any = None
_body: Any = None


def _work(begin: int, end: int, block: Pointer) -> None:
    arguments, tasks = _unpack(block), block[1]
    for turn in range(tasks):
        # Others' tasks are taken from their ends, so that both threads keep to their own rows.
        task = begin + turn if begin + turn < end else (end - 1 - turn + tasks) % tasks
        if _take(block[0], task):
            _body(task, *arguments)


@intrinsic
def _take(typing_context: Any, flags: Any, task: Any) -> Any:
    """Whether this thread is the first to ask for the task."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        byte = ir.IntType(8)
        flag = builder.inttoptr(builder.add(*values), byte.as_pointer())
        before = cgutils.alloca_once_value(builder, builder.load_atomic(flag, "monotonic", 1))
        with builder.if_then(cgutils.is_null(builder, builder.load(before))):  # reading costs less
            builder.store(builder.atomic_rmw("xchg", flag, byte(1), "monotonic"), before)
        return cgutils.is_null(builder, builder.load(before))

    return types.boolean(types.int64, types.int64), emit


@intrinsic
def stack(typing_context: Any, element: Any, count: Any) -> Any:
    """`stack(type, count)`: room for `count` numbers, until the body returns. Not for loops."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(element.instance_type)
        room = builder.alloca(kind, values[1])
        room.align = 64
        return room

    return types.CPointer(element.instance_type)(element, types.int64), emit


@intrinsic
def shifted(typing_context: Any, pointer: Any, count: Any) -> Any:
    """`shifted(pointer, count)`: the address `count` numbers further on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, types.int64), emit


def _unpacker(kinds: tuple) -> Any:
    """An intrinsic that reads the argument block as a tuple of the given kinds."""
    members = [_TYPES[kind] for kind in kinds]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def read(position: int, member: Any) -> Any:
            word = builder.gep(values[0], [context.get_constant(types.int64, position)])
            return builder.load(builder.bitcast(word, context.get_value_type(member).as_pointer()))

        items = [read(position, member) for position, member in enumerate(members, _HEADER)]
        return context.make_tuple(builder, signature.return_type, items)

    return intrinsic(lambda typing_context, block: (types.Tuple(members)(block), emit))


@cache
def _source_digest() -> str:
    package = Path(__file__).parent.parent
    files = sorted(
        f for name in ("runtime", "graph", "kernels") for f in (package / name).rglob("*.py")
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
