"""PyG's `Linear`, by our product where that is faster."""

from typing import Any

import torch
from torch import Tensor

from graphnn.ops.nodes.projection import project
from graphnn.ops.routes.limits import PROJECTED_NUMBERS
from graphnn.runtime.modes import is_plain_eager


def with_our_product(original: Any) -> dict[str, Any]:
    def forward(self: Any, x: Tensor) -> Tensor:
        if type(x) is Tensor and is_plain_eager() and _is_tall(x, self):
            return project(x, self.weight, self.bias)
        return original.forward(self, x)

    return {"forward": forward}


def _is_tall(x: Tensor, layer: Any) -> bool:
    is_large = (
        x.dim() == 2 and x.shape[0] * max(x.shape[1], layer.out_channels) >= PROJECTED_NUMBERS
    )
    return is_large and x.layout == torch.strided
