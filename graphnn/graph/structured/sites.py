"""What a `Grid` and a `Mesh` share, which is all that a layer knows of either."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from graphnn.graph.graph import Graph

if TYPE_CHECKING:
    from graphnn.ops.sites.signal import Signal


class Sites(ABC):
    _device: torch.device
    is_masked = False

    @property
    @abstractmethod
    def size(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def num_sites(self) -> int: ...

    @property
    def device(self) -> torch.device:
        return self._device

    @property
    def num_samples(self) -> int | None:
        return None

    @abstractmethod
    def to(self, device: torch.device | str) -> "Sites": ...

    def signal(self, values: Tensor) -> "Signal":
        """`values` [B, C, *size] on a grid, at its present sites; or [B, C, N] on a mesh."""
        from graphnn.ops.sites.signal import Signal

        return Signal.from_dense(self, values)

    def window(
        self,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int | Sequence[int] = 1,
        padding_mode: str = "zeros",
        ceil_mode: bool = False,
    ) -> Graph:
        """The graph that a convolution or pooling with these arguments runs on.

        An edge's relation is its place in the kernel, in row-major order. On a wrapped axis the
        padding is the other end of the grid. On a mesh the edges also have `weights()`.
        """
        from graphnn.graph.structured.stencils import window

        options = kernel_size, stride, padding, dilation, padding_mode, ceil_mode
        return self.version_of(window)(self, *options)

    # What follows is for graphnn's operators: never write to these tensors.

    @property
    def keeps_rows(self) -> bool:
        """Whether a signal has a row for each site, and not the layout of torch's operators."""
        return self.is_masked

    @property
    def fills_image(self) -> bool:
        """Whether there is a site for about each pixel of `size`."""
        return not self.is_masked and self.num_sites >= 0.95 * math.prod(self.size)

    @property
    def dense_size(self) -> tuple[int, ...]:
        """The last axes of `Signal.dense()`."""
        return self.size

    def version_of(self, build: Callable[..., Graph]) -> Callable[..., Any]:
        """What makes the graph on these sites that `build` makes on a `Grid`."""
        return build

    def places(self) -> Tensor:
        """Each site's position in the flattened `dense_size`, sample after sample."""
        return torch.arange(self.num_sites, device=self._device)

    def sites_at(self, places: Tensor) -> Tensor:
        """The inverse of `places`, with -1 where no site is."""
        return places
