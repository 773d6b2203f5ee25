"""The mask in plain torch. Numba and Triton compile `random_bits` from this same text."""

from typing import Any

import torch
from torch import Tensor


# The annotations are quoted because Triton evaluates them.
def random_bits(position: "Any", first_key: "Any", second_key: "Any") -> "Any":
    """24 well-mixed bits for each position. The masks make int64 arithmetic act as uint32."""
    bits = (((position + first_key) & 0xFFFFFFFF) * 0x2C1B3C6D) & 0xFFFFFFFF
    bits = (((bits ^ (bits >> 16)) ^ second_key) * 0x297A2D39) & 0xFFFFFFFF
    bits = ((bits ^ (bits >> 15)) * 0x7FEB352D) & 0xFFFFFFFF
    return bits >> 8


def draw_seed(device: torch.device) -> Tensor:
    """Two keys from torch's generator, so that `torch.manual_seed` decides the mask."""
    return torch.randint(2**31 - 1, (2,), dtype=torch.int32, device=device)


def threshold(p: float) -> int:
    """An element is kept if its random bits are at least this."""
    return int(p * 2**24)


def gain(p: float) -> float:
    """What a kept element is multiplied by."""
    return 1 / (1 - p) if p < 1 else 0.0


def drop(x: Tensor, seed: Tensor, p: float) -> Tensor:
    """x * mask / (1 - p), where the mask depends on `seed` and the flat position."""
    position = torch.arange(x.numel(), device=x.device).view(x.shape)
    return x * (random_bits(position, seed[0], seed[1]) >= threshold(p)) * gain(p)
