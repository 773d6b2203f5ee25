"""Upsampling: fixed weights from the nearest sites of a coarser grid."""

from typing import Any

import torch

from graphnn.nn.classic.on_grids import Sites
from graphnn.nn.functional import interpolate


class Upsample(torch.nn.Upsample):
    """y_i = sum over the nearest sites j of w_ij x_j

    It has torch's modes, among them "nearest", "bilinear" and "bicubic". It also has "nails", a
    bed of nails: each value goes to the first site of its block, and the others are zero. An
    absent site counts as zero, and a wrapped axis is interpolated across its ends.

    Shapes: [B, C, *size] or a `Signal` -> [B, C, *new size] or a `Signal`.
    """

    def forward(self, input: Sites) -> Any:
        options = self.size, self.scale_factor, self.mode, self.align_corners
        return interpolate(input, *options, self.recompute_scale_factor)
