"""The recurring parts of convolutional networks. Each takes [B, C, H, W] or a `Signal`."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Identity, Module, ReLU, Sequential

from graphnn.nn.classic.batch_norm import BatchNorm2d
from graphnn.nn.classic.conv import Conv2d
from graphnn.nn.classic.on_grids import Sites
from graphnn.nn.classic.pooling import MaxPool2d


def _normed(
    in_channels: int, out_channels: int, kernel_size: int, stride: int, batch_norm: bool
) -> tuple[Module, Module]:
    """A convolution that keeps the size, and its norm. With a norm, a bias would be wasted."""
    conv = Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=not batch_norm
    )
    return conv, BatchNorm2d(out_channels) if batch_norm else Identity()


def _shortcut(in_channels: int, out_channels: int, stride: int, batch_norm: bool) -> Module:
    if in_channels == out_channels and stride == 1:
        return Identity()
    return Sequential(*_normed(in_channels, out_channels, 1, stride, batch_norm))


class Residual(Module):
    """y = relu(shortcut(x) + conv3x3(relu(conv3x3(x)))), from He et al. (2016)

    The shortcut is the identity, or a 1x1 projection where the width or the stride changes.
    """

    def __init__(
        self, in_channels: int, out_channels: int, stride: int = 1, batch_norm: bool = True
    ) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(in_channels, out_channels, 3, stride, batch_norm)
        self.conv2, self.bn2 = _normed(out_channels, out_channels, 3, 1, batch_norm)
        self.downsample = _shortcut(in_channels, out_channels, stride, batch_norm)

    def forward(self, x: Sites) -> Any:
        h = self.bn1(self.conv1(x)).relu_()
        return self.bn2(self.conv2(h)).add_(self.downsample(x)).relu_()


class Bottleneck(Module):
    """A `Residual` whose 3x3 convolution runs between a 1x1 reduction and a 1x1 expansion.

    Its `width` is by default a quarter of `out_channels`.
    """

    def __init__(
        self, in_channels: int, out_channels: int, stride: int = 1, batch_norm: bool = True,
        width: int | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        width = max(out_channels // 4, 1) if width is None else width
        self.conv1, self.bn1 = _normed(in_channels, width, 1, 1, batch_norm)
        self.conv2, self.bn2 = _normed(width, width, 3, stride, batch_norm)
        self.conv3, self.bn3 = _normed(width, out_channels, 1, 1, batch_norm)
        self.downsample = _shortcut(in_channels, out_channels, stride, batch_norm)

    def forward(self, x: Sites) -> Any:
        h = self.bn1(self.conv1(x)).relu_()
        h = self.bn2(self.conv2(h)).relu_()
        return self.bn3(self.conv3(h)).add_(self.downsample(x)).relu_()


class SmallKernels(Module):
    """`depth` 3x3 convolutions, each with a ReLU: the reach of one kernel of 2 depth + 1."""

    def __init__(
        self, in_channels: int, out_channels: int, depth: int = 2, batch_norm: bool = False
    ) -> None:
        super().__init__()
        self.layers = Sequential()
        for width in [in_channels, *[out_channels] * (depth - 1)]:
            self.layers.append(Conv2d(width, out_channels, 3, padding=1))
            if batch_norm:
                self.layers.append(BatchNorm2d(out_channels))
            self.layers.append(ReLU(inplace=True))

    def forward(self, x: Sites) -> Any:
        return self.layers(x)


def conv_unit(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> Module:
    """The convolution, norm and ReLU that Inception networks are made of."""
    conv, _ = _normed(in_channels, out_channels, kernel_size, stride, True)
    norm = BatchNorm2d(out_channels, eps=1e-3)
    return Sequential(OrderedDict(conv=conv, bn=norm, relu=ReLU(inplace=True)))


class Inception(Module):
    """Four branches side by side, from Szegedy et al. (2015). Their channels are concatenated.

    Args:
        ones: the channels of the 1x1 branch.
        small, large: those of a 1x1 reduction and of the 3x3, or `large_kernel`, after it.
        pooled: those of the 1x1 after a 3x3 max pooling.
    """

    def __init__(
        self, in_channels: int, ones: int, small: tuple[int, int], large: tuple[int, int],
        pooled: int, large_kernel: int = 5,
    ) -> None:  # fmt: skip
        super().__init__()
        self.out_channels = ones + small[1] + large[1] + pooled
        self.branch1 = conv_unit(in_channels, ones, 1)
        self.branch2 = Sequential(conv_unit(in_channels, small[0], 1), conv_unit(*small, 3))
        self.branch3 = Sequential(
            conv_unit(in_channels, large[0], 1), conv_unit(*large, large_kernel)
        )
        self.branch4 = Sequential(MaxPool2d(3, 1, 1), conv_unit(in_channels, pooled, 1))

    def forward(self, x: Sites) -> Any:
        return torch.cat([branch(x) for branch in self.children()], 1)


class SpatiallySeparableConv2d(Module):
    """A k x 1 convolution and then a 1 x k one, padded by k // 2: 2 k weights in place of k^2."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
    ) -> None:
        super().__init__()
        k, pad = kernel_size, kernel_size // 2
        self.down = Conv2d(in_channels, out_channels, (k, 1), (stride, 1), (pad, 0), bias=False)
        self.across = Conv2d(out_channels, out_channels, (1, k), (1, stride), (0, pad))

    def forward(self, x: Sites) -> Any:
        return self.across(self.down(x))


class DepthwiseSeparableConv2d(Module):
    """A k x k filter on each channel alone, padded by k // 2, and then a 1x1 mix of them."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
    ) -> None:
        super().__init__()
        self.depthwise = Conv2d(
            in_channels, in_channels, kernel_size, stride, kernel_size // 2,
            groups=in_channels, bias=False,
        )  # fmt: skip
        self.pointwise = Conv2d(in_channels, out_channels, 1)

    def forward(self, x: Sites) -> Any:
        return self.pointwise(self.depthwise(x))


class MultiHead(Module):
    """One shared `stem`, and a head for each task. It returns a dictionary of their outputs.

    Args:
        losses: each head's loss function of (output, target); by default cross-entropy.
        weights: each loss's factor in the sum; by default 1.
    """

    def __init__(
        self, stem: Module, heads: Mapping[str, Module],
        losses: Mapping[str, Callable[[Any, Any], Tensor]] | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.stem, self.heads = stem, torch.nn.ModuleDict(heads)
        self.losses, self.weights = dict(losses or {}), dict(weights or {})
        self._check_names({**self.losses, **self.weights})

    def forward(self, *inputs: Any, **options: Any) -> dict[str, Any]:
        shared = self.stem(*inputs, **options)
        return {name: head(shared) for name, head in self.heads.items()}

    def loss(self, outputs: Mapping[str, Any], targets: Mapping[str, Any]) -> Tensor:
        """sum over the heads that have `targets` of weight * loss(output, target)"""
        self._check_names(targets)
        if not targets:
            raise ValueError("the loss needs a target for at least one head")
        usual = torch.nn.functional.cross_entropy
        terms = [
            self.weights.get(name, 1.0) * self.losses.get(name, usual)(outputs[name], target)
            for name, target in targets.items()
        ]
        return sum(terms[1:], terms[0])

    def _check_names(self, given: Mapping[str, Any]) -> None:
        if unknown := [name for name in given if name not in self.heads]:
            raise ValueError(f"there is no head {unknown[0]!r}; the heads are {list(self.heads)}")
