"""The Numba back end."""

from functools import cache
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from graphnn.graph.csr import Segments
from graphnn.kernels.program import cpu_writer
from graphnn.kernels.program.cpu_tilings import Tiling, scratch_size, tilings
from graphnn.kernels.program.passes import Pass
from graphnn.kernels.program.text import as_text
from graphnn.runtime.jit import Body, Kernel

_GRAPH = (torch.int64, *[torch.int32] * 5, int, int)  # the kinds of `Segments.words`


class Recipe:
    """All that a kernel is compiled from. Its text names the kernel on disk."""

    def __init__(self, step: Pass, choices: tuple[Tiling, ...], dtype: torch.dtype) -> None:
        self.step, self.choices, self.dtype = step, choices, dtype

    def __repr__(self) -> str:
        return as_text((self.step, self.choices, self.dtype))


_recipe = cache(Recipe)


def intrinsic_of(recipe: Recipe) -> Body:
    """One task of the pass, as `Launcher` calls it."""
    number = ir.DoubleType() if recipe.dtype == torch.float64 else ir.FloatType()
    num_fields, num_axes = len(cpu_writer.Segments._fields), len(recipe.choices[0])

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        task, (choice, scratch, per_task, *given) = (
            values[0],
            cgutils.unpack_tuple(builder, values[1]),
        )
        scratch = builder.gep(scratch, [builder.mul(task, per_task)])
        elements = [getattr(kind, "dtype", None) for kind in signature.args[1].types[3:]]
        segments = cpu_writer.Segments(*given[:num_fields])
        sizes = given[num_fields : num_fields + num_axes]
        arguments = [*map(cpu_writer.Argument, given, elements)][num_fields + num_axes :]
        for at, tiling in enumerate(recipe.choices):
            with builder.if_then(builder.icmp_signed("==", choice, choice.type(at))):
                writer = cpu_writer.CpuWriter(
                    builder, recipe.step, tiling, number, sizes, arguments
                )
                writer.write_task(segments, task, scratch)
        return context.get_dummy_value()

    def body(typing_context: Any, task: Any, *arguments: Any) -> Any:
        return types.none(types.int64, types.StarArgTuple(arguments)), emit

    return intrinsic(body)


_generated = Kernel(intrinsic_of, is_private=True)


class Launcher:
    """Runs one pass at one set of sizes."""

    is_possible = True

    def __init__(self, step: Pass, sizes: tuple[int, ...], dtype: torch.dtype) -> None:
        choices, self.tiling = tilings(step, sizes, dtype)
        self.recipe, self._sizes = _recipe(step, tuple(choices), dtype), sizes
        self._latest: tuple[Any, Any] = None, None
        self._dtype, self._scratch_size = dtype, scratch_size(step, sizes, choices[self.tiling])

    def num_tasks(self, segments: Segments) -> int:
        return segments.num_tasks

    def __call__(self, segments: Segments, arguments: list[Any]) -> None:
        kinds = [float if type(x) is float else x.dtype for x in arguments]
        known, version = self._latest
        if kinds != known:
            sizes = [int] * len(self._sizes)
            version = _generated.version(
                (self.recipe,), (int, self._dtype, int, *_GRAPH, *sizes, *kinds)
            )
            self._latest = kinds, version
        words = [x if type(x) is float else x.data_ptr() for x in arguments]
        tasks, size, address = segments.num_tasks, self._scratch_size, 0
        if size:
            scratch = torch.empty(tasks * size, dtype=self._dtype, device="cpu")
            address = scratch.data_ptr()
        version(tasks, self.tiling, address, size, *segments.words, *self._sizes, *words)
