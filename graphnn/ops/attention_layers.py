"""What a layer of `transformers` knows about its call of attention, and does not pass on.

Its arguments are read from its running `forward`, since no hook on all modules is given them.
"""

import inspect
from typing import Any, NamedTuple

from torch import Tensor

_OTHER_TEXTS = ("key_value_states", "encoder_hidden_states", "cross_attention_states")
_MOST_FRAMES = 16


class Place(NamedTuple):
    """Of a call's tokens in their text."""

    is_cross: bool = False
    new: int | None = None
    """How many tokens ask. Grouped heads may have been folded in among the queries."""
    seen: int | None = None
    """How many the cache has had, those included. It may have dropped some, or have spare room."""


def place_of_call() -> Place:
    known = _layers_arguments()
    if any(isinstance(known.get(name), Tensor) for name in _OTHER_TEXTS):
        return Place(is_cross=True)
    cache = next((each for each in known.values() if hasattr(each, "get_seq_length")), None)
    cache, layer = getattr(cache, "self_attention_cache", cache), known.get("self")
    is_cached = cache is not None and getattr(layer, "layer_idx", None) is not None
    seen = int(cache.get_seq_length(layer.layer_idx)) if is_cached else 0  # type: ignore[union-attr]
    return Place(False, known.get("q_length"), seen or None)


def _layers_arguments() -> dict[str, Any]:
    """With the variables of the library's own wrapper around the function. Else empty."""
    frame, wrapper = inspect.currentframe(), None
    for _ in range(_MOST_FRAMES):
        if (frame := frame and frame.f_back) is None:
            break
        if frame.f_code.co_name == "sdpa_attention_forward":
            wrapper = {**frame.f_locals}
        elif frame.f_code.co_name == "forward":
            return {} if wrapper is None else wrapper | {**frame.f_locals}
    return {}
