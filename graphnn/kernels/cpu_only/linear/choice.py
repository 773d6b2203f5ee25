"""Who multiplies. It depends on the processor, the sizes and torch's settings, never on a clock."""

from functools import cache
from typing import Any, NamedTuple

import torch

from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.memory import LARGE

mkldnn: Any = torch.backends.mkldnn  # its settings are not declared

BLAS, NUMBA, ONEDNN, WIDENED = "blas", "cpu", "onednn", "widened"
HALVES = (torch.bfloat16, torch.float16)

MIN_ROWS = 512  # with fewer, packing the weights is not repaid
MIN_HALF_ROWS = 4

# Work is counted in multiply-adds. Below these, torch's lower cost per call wins.
LEAST_WORK = 1 << 18  # for widening, and so for anything
ONEDNN_WORK = 3 << 24
# For our kernels. The less the widths suit MKL, the sooner they win.
EVEN_WORK, ODD_WORK, FEW_INPUTS_WORK = 1 << 27, 1 << 24, 1 << 23
MOVE = 30  # the work that takes as long as reading or writing a number
LINE = 16  # MKL is slow on widths below this

MAX_PACKED = 1 << 19  # weights that stay in cache. With more, torch's product is at the peak too
WIDE = 256  # and so is its gradient of a weight, if neither width is less
MAX_INNER = 4096  # our product adds its terms in one chain, whose error grows with its length


class Processor(NamedTuple):
    suits_blocks: bool  # AVX2 is all that it has, or all that MKL uses of it
    outruns_mkl: bool  # its AVX-512, which MKL does not use, is twice as fast as its AVX2
    halves: tuple[torch.dtype, ...]  # the types for whose products it has instructions


@cache
def processor() -> Processor:
    kind = torch.backends.cpu.get_cpu_capability()
    halves = _halves_of_onednn()
    if kind not in ("AVX2", "AVX512"):
        return Processor(False, False, halves)
    has_feature = import_whole("graphnn.runtime.processor").has_feature
    is_amd, is_wide = has_feature("sse4a"), kind == "AVX512"
    if is_wide and not has_feature("avx512bf16"):  # oneDNN would emulate them
        halves = ()
    # Zen 4 does an AVX-512 instruction in two halves. AVX-VNNI came with Zen 5, which does not.
    outruns_mkl = is_amd and is_wide and has_feature("avxvnni")
    return Processor(has_feature("avx2") and (is_amd or not is_wide), outruns_mkl, halves)


def _halves_of_onednn() -> tuple[torch.dtype, ...]:
    """For any other, torch falls back to simple loops."""
    if not mkldnn.is_available():
        return ()
    tests = torch.ops.mkldnn._is_mkldnn_bf16_supported, torch.ops.mkldnn._is_mkldnn_fp16_supported
    return tuple(dtype for dtype, is_supported in zip(HALVES, tests, strict=True) if is_supported())


def for_product(rows: int, inner: int, width: int, dtype: torch.dtype) -> str:
    """For [rows, inner] @ [inner, width]."""
    name = _fastest(rows, inner, width, dtype, _break_even(width))
    return BLAS if name == NUMBA and (width == 1 or inner > MAX_INNER) else name


def for_weight_gradient(rows: int, inner: int, width: int, dtype: torch.dtype) -> str:
    """For [width, rows] @ [rows, inner]."""
    enough = FEW_INPUTS_WORK if inner < LINE else _break_even(width)
    name = _fastest(rows, inner, width, dtype, enough)
    return BLAS if name == NUMBA and not 1 < min(inner, width) < WIDE else name


def beats_torch(rows: int, inner: int, width: int, dtype: torch.dtype, trains: bool) -> bool:
    """Whether a layer gains: by another's products, or by huge pages for what it writes."""
    if for_product(rows, inner, width, dtype) != BLAS:
        return True
    if trains and inner < LINE and for_weight_gradient(rows, inner, width, dtype) != BLAS:
        return True
    written = rows * (max(inner, width) if trains else width) * dtype.itemsize
    return written >= LARGE and rows >= MIN_ROWS and dtype in (torch.float32, torch.float64)


def suits_joining(rows: int, width: int) -> bool:
    """Whether our kernel is the one for a square matrix, when its launch costs nothing extra."""
    return width >= LINE and _fastest(rows, width, width, torch.float32, 0) == NUMBA


def _break_even(width: int) -> int:
    return ODD_WORK if width % 2 or width < LINE else EVEN_WORK


def _fastest(rows: int, inner: int, width: int, dtype: torch.dtype, enough: int) -> str:
    """`enough` is the work from which our kernels win."""
    products, moves = rows * inner * width, MOVE * rows * (inner + width)
    if dtype in HALVES:
        is_large = rows >= MIN_HALF_ROWS and products >= LEAST_WORK
        return WIDENED if is_large and dtype not in processor().halves else BLAS
    suits_kernels = products + moves >= enough and 0 < inner * width <= MAX_PACKED
    # Wider arithmetic does not help a product that waits for memory.
    suits_onednn = products >= max(ONEDNN_WORK, 1.5 * moves)
    if dtype != torch.float32 or rows < MIN_ROWS or not (suits_kernels or suits_onednn):
        return BLAS
    if _may_round_to_bfloat16():
        return BLAS
    if suits_onednn and processor().outruns_mkl and _has_exact_onednn():
        return ONEDNN
    return NUMBA if suits_kernels and processor().suits_blocks else BLAS


def _may_round_to_bfloat16() -> bool:
    """Whether the user has let torch's product be faster by being less exact."""
    return torch.bfloat16 in processor().halves and mkldnn.matmul.fp32_precision == "bf16"


def _has_exact_onednn() -> bool:
    is_exact = mkldnn.conv.fp32_precision in ("none", "ieee")
    return is_exact and mkldnn.is_available() and mkldnn.enabled
