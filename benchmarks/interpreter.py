"""Where Triton's interpreter differs from its compiler, and where it works in vain."""

from collections.abc import Callable
from dataclasses import replace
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
    _spare_work(patch)


def _spare_work(patch: Callable[[Any, str, Any], None]) -> None:
    """This halves its time, and changes no result."""
    from triton.runtime import interpreter

    builder, patched = interpreter.interpreter_builder, set[int]()
    launch, patch_language = interpreter.GridExecutor.__call__, interpreter._patch_lang

    def launch_afresh(*args: Any, **kwargs: Any) -> Any:
        patched.clear()
        return launch(*args, **kwargs)

    def patch_once(function: Any) -> Any:
        """It would patch the language again at each call of a helper within a kernel."""
        if id(function.__globals__) in patched:
            return None
        patched.add(id(function.__globals__))
        return patch_language(function)

    patch(interpreter.GridExecutor, "__call__", launch_afresh)
    patch(interpreter, "_patch_lang", patch_once)
    # It works out whether each sum overflows, for an assertion that is off outside debug mode.
    patch(builder, "options", replace(builder.options, sanitize_overflow=False))
