"""The torch functions whose result at a place depends on that place alone."""

from typing import Any

_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor".split()
OPERATORS = (
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")),
    *(f"__{name}__" for name in "neg pos abs invert eq ne lt le gt ge".split()),
)

_NAMES = frozenset(
    """
    add sub rsub subtract mul multiply div rdiv idiv divide true_divide floor_divide remainder fmod
    neg negative positive abs absolute sign sgn pow square sqrt rsqrt reciprocal addcmul addcdiv
    lerp hypot exp exp2 expm1 log log2 log10 log1p logit logaddexp erf erfc erfinv sin cos tan asin
    acos atan atan2 sinh cosh tanh asinh acosh atanh floor ceil round trunc frac clamp clip
    clamp_min clamp_max maximum minimum fmax fmin nan_to_num masked_fill where eq ne lt le gt ge
    isnan isinf isfinite logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor bitwise_not relu relu6 leaky_relu rrelu elu selu celu gelu silu mish sigmoid
    log_sigmoid logsigmoid hardsigmoid hardswish hardtanh softplus softsign softshrink hardshrink
    tanhshrink threshold dropout alpha_dropout clone detach contiguous requires_grad float double
    half bfloat16 int long bool zeros_like ones_like full_like rand_like randn_like
    """.split()
) | {name.strip("_") for name in OPERATORS}


def is_pointwise(name: str, arguments: tuple[Any, ...]) -> bool:
    """Whether the function or method of this name is pointwise, with these arguments."""
    return name.strip("_") in _NAMES and not (name == "where" and len(arguments) == 1)


def writes_in_place(name: str) -> bool:
    if name.endswith("__"):
        return name.startswith("__i") and name[3:-2] in (*_ARITHMETIC, "div")
    return name.endswith("_")
