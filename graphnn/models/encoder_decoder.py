"""A network that pools an image down and brings it back to its size."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch.nn import ModuleList

from graphnn.models.base import Model
from graphnn.nn import Conv2d, ConvTranspose2d, MaxPool2d, MaxUnpool2d, SmallKernels
from graphnn.nn.classic.on_grids import Sites
from graphnn.nn.functional import interpolate

WAYS_UP = ("unpool", "transposed", "nearest", "bilinear", "bicubic")


class EncoderDecoder(Model):
    """A stage of small kernels at each of `widths`, halving the size, and the same in reverse.

    Args:
        upsample: "unpool" returns each maximum to its place, "transposed" learns a transposed
            convolution, and "nearest", "bilinear" and "bicubic" interpolate.
        skips: whether each decoder stage also sees the encoder's, as in a U-Net.

    Shapes: [B, in_channels, H, W] or a `Signal` -> the same sites, with `out_channels`.
    """

    def __init__(
        self, in_channels: int, out_channels: int, widths: Sequence[int] = (16, 32, 64),
        upsample: str = "transposed", skips: bool = False, batch_norm: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        if upsample not in WAYS_UP:
            raise ValueError(f"upsample must be one of {WAYS_UP}, not {upsample!r}")
        if not widths:
            raise ValueError("widths must name at least one stage")
        self.upsample, self.skips = upsample, skips
        self.pool, self.unpool = MaxPool2d(2, return_indices=upsample == "unpool"), MaxUnpool2d(2)
        stages = list(pairwise([in_channels, *widths]))
        self.encoders = ModuleList(SmallKernels(*sizes, 2, batch_norm) for sizes in stages)
        self.narrowers, self.decoders = ModuleList(), ModuleList()
        for narrow, wide in reversed(stages[1:]):
            is_learned = upsample == "transposed"
            step = ConvTranspose2d(wide, narrow, 4, 2, 1) if is_learned else Conv2d(wide, narrow, 1)
            self.narrowers.append(step)
            self.decoders.append(SmallKernels(narrow * (1 + skips), narrow, 2, batch_norm))
        self.head = Conv2d(widths[0], out_channels, 1)

    def forward(self, x: Sites) -> Any:
        h, way_back = self.encoders[0](x), []
        for encode in self.encoders[1:]:
            pooled, places = self.pool(h) if self.upsample == "unpool" else (self.pool(h), None)
            way_back.append((h, places))
            h = encode(pooled)
        for narrow, decode in zip(self.narrowers, self.decoders, strict=True):
            fine, places = way_back.pop()
            size = tuple(fine.shape[2:])
            if self.upsample == "transposed":
                h = narrow(h, size)
            elif self.upsample == "unpool":
                h = self.unpool(narrow(h), places, size)
            else:
                h = interpolate(narrow(h), size, mode=self.upsample)
            h = decode(torch.cat([h, fine], 1) if self.skips else h)
        return self.head(h)
