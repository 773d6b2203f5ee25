"""The processor that Numba compiles for: the host's, unless Numba's settings name another."""

from numba.core.registry import cpu_target

TARGET: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
"""LLVM's triple, its name for the processor, and its list of features."""

_FEATURES = TARGET[2].split(",")


def has_feature(name: str) -> bool:
    """Whether it is known to have it. On some systems LLVM reports no features at all."""
    return f"+{name}" in _FEATURES


CONVERTS_FLOAT16 = TARGET[0].startswith(("aarch64", "arm64")) or (
    has_feature("f16c") and has_feature("avx")
)
"""Whether it has instructions for that. Otherwise LLVM calls a routine that the JIT lacks."""
