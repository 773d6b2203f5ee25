"""Where Triton's interpreter differs from its compiler."""

from collections.abc import Callable
from typing import Any

import numpy


def mend_interpreter(patch: Callable[[Any, str, Any], None]) -> None:
    """`patch` is `setattr`, or one that will be undone."""
    from triton.language import bfloat16, float32, int1
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    splat, dot = InterpreterBuilder.create_splat, InterpreterBuilder.create_dot

    def create_splat(builder: Any, block: Any, scalar: Any) -> Any:
        """It broadcasts `a < b` in the type of `a`, and then refuses that as a mask."""
        is_boolean = scalar.data.dtype == bool
        return splat(builder, block, TensorHandle(scalar.data, int1) if is_boolean else scalar)

    def widened(x: Any) -> Any:
        if x.dtype != bfloat16:
            return x
        return TensorHandle((x.data.astype(numpy.uint32) << 16).view(numpy.float32), float32)

    def create_dot(builder: Any, a: Any, b: Any, *rest: Any) -> Any:
        """It multiplies the bits of a bfloat16 as integers."""
        return dot(builder, widened(a), widened(b), *rest)

    patch(InterpreterBuilder, "create_splat", create_splat)
    patch(InterpreterBuilder, "create_dot", create_dot)
