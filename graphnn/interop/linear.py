"""PyG's `Linear`, by our product where that is faster."""

from typing import Any

import torch
from torch import Tensor

from graphnn.ops.nodes.projection import project
from graphnn.runtime.modes import is_plain_eager


def with_our_product(original: Any) -> dict[str, Any]:
    def forward(self: Any, x: Tensor) -> Tensor:
        if type(x) is Tensor and is_plain_eager() and x.layout == torch.strided:
            return project(x, self.weight, self.bias)
        return original.forward(self, x)

    return {"forward": forward}
