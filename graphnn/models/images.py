"""The classic image classifiers, with torchvision's `state_dict` keys.

Each takes [B, in_channels, H, W] or a `Signal`, and gives logits [B, num_classes].
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, ReLU, Sequential

from graphnn.models.base import Model
from graphnn.nn import (
    AdaptiveAvgPool2d,
    BatchNorm2d,
    Bottleneck,
    Conv2d,
    Dropout,
    Inception,
    Linear,
    MaxPool2d,
    Residual,
    SmallKernels,
)
from graphnn.nn.blocks import conv_unit
from graphnn.nn.classic.on_grids import Sites


def _choose(table: dict[int, Any], depth: int, family: str) -> Any:
    if depth not in table:
        raise ValueError(f"{family} has a depth of {', '.join(map(str, table))}, not {depth}")
    return table[depth]


def _he_initialise(model: Module) -> None:
    """Keeps the variance through ReLUs, without which deep stacks start too faint to train."""
    for layer in model.modules():
        if isinstance(layer, Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            if layer.bias is not None:
                torch.nn.init.zeros_(layer.bias)


class AlexNet(Model):
    """The single-tower AlexNet of Krizhevsky (2014), for images of at least 63 x 63."""

    def __init__(self, num_classes: int = 1000, in_channels: int = 3, dropout: float = 0.5) -> None:
        super().__init__()
        self.features = Sequential(
            *(Conv2d(in_channels, 64, 11, 4, 2), ReLU(True), MaxPool2d(3, 2)),
            *(Conv2d(64, 192, 5, 1, 2), ReLU(True), MaxPool2d(3, 2)),
            *SmallKernels(192, 384, 1).layers,
            *SmallKernels(384, 256, 2).layers,
            MaxPool2d(3, 2),
        )
        self.avgpool = AdaptiveAvgPool2d(6)
        self.classifier = Sequential(
            *(Dropout(dropout), Linear(256 * 6 * 6, 4096), ReLU(True)),
            *(Dropout(dropout), Linear(4096, 4096), ReLU(True)),
            Linear(4096, num_classes),
        )

    def forward(self, x: Sites) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


class VGG(Model):
    """Stacks of 3x3 convolutions (Simonyan and Zisserman, 2015), of depth 11, 13, 16 or 19."""

    def __init__(
        self, depth: int = 16, num_classes: int = 1000, in_channels: int = 3,
        dropout: float = 0.5, batch_norm: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        early, late = _choose({11: (1, 2), 13: (2, 2), 16: (2, 3), 19: (2, 4)}, depth, "VGG")
        self.features = Sequential()
        for width, count in ((64, early), (128, early), (256, late), (512, late), (512, late)):
            self.features.extend(SmallKernels(in_channels, width, count, batch_norm).layers)
            self.features.append(MaxPool2d(2))
            in_channels = width
        self.avgpool = AdaptiveAvgPool2d(7)
        self.classifier = Sequential(
            *(Linear(512 * 7 * 7, 4096), ReLU(True), Dropout(dropout)),
            *(Linear(4096, 4096), ReLU(True), Dropout(dropout)),
            Linear(4096, num_classes),
        )
        _he_initialise(self)

    def forward(self, x: Sites) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


class ResNet(Model):
    """Residual blocks (He et al., 2016), of depth 18, 34, 50, 101 or 152."""

    def __init__(self, depth: int = 18, num_classes: int = 1000, in_channels: int = 3) -> None:
        super().__init__()
        stages = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}
        counts = _choose(stages | {101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}, depth, "ResNet")
        block, narrowest = (Residual, 64) if depth < 50 else (Bottleneck, 256)
        self.conv1, self.bn1 = Conv2d(in_channels, 64, 7, 2, 3, bias=False), BatchNorm2d(64)
        self.relu, self.maxpool, before = ReLU(True), MaxPool2d(3, 2, 1), 64
        for stage, count in enumerate(counts):
            width = narrowest << stage
            first = block(before, width, stride=2 if stage else 1)
            rest = [block(width, width) for _ in range(count - 1)]
            self.add_module(f"layer{stage + 1}", Sequential(first, *rest))
            before = width
        self.avgpool, self.fc = AdaptiveAvgPool2d(1), Linear(before, num_classes)
        _he_initialise(self)

    def forward(self: Any, x: Sites) -> Tensor:
        h = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        h = self.layer4(self.layer3(self.layer2(self.layer1(h))))
        return self.fc(self.avgpool(h).flatten(1))


class GoogLeNetOutputs(NamedTuple):
    """In torchvision's order."""

    logits: Tensor
    aux_logits2: Tensor
    aux_logits1: Tensor


_INCEPTIONS = {
    "3a": (64, (96, 128), (16, 32), 32),
    "3b": (128, (128, 192), (32, 96), 64),
    "4a": (192, (96, 208), (16, 48), 64),
    "4b": (160, (112, 224), (24, 64), 64),
    "4c": (128, (128, 256), (24, 64), 64),
    "4d": (112, (144, 288), (32, 64), 64),
    "4e": (256, (160, 320), (32, 128), 128),
    "5a": (256, (160, 320), (32, 128), 128),
    "5b": (384, (192, 384), (48, 128), 128),
}


class GoogLeNet(Model):
    """Nine Inception blocks (Szegedy et al., 2015). As in torchvision, their 5x5 kernels are 3x3.

    In training, with `aux_logits`, it returns `GoogLeNetOutputs`; `loss` takes either form.
    torchvision's ImageNet weights expect pixels scaled to [-1, 1].
    """

    def __init__(
        self, num_classes: int = 1000, in_channels: int = 3, aux_logits: bool = True,
        dropout: float = 0.2, dropout_aux: float = 0.7,
    ) -> None:  # fmt: skip
        super().__init__()
        self.conv1 = conv_unit(in_channels, 64, 7, stride=2)
        self.conv2, self.conv3, width = conv_unit(64, 64, 1), conv_unit(64, 192, 3), 192
        for name, sizes in _INCEPTIONS.items():
            block = Inception(width, *sizes, large_kernel=3)
            self.add_module(f"inception{name}", block)
            width = block.out_channels
        self.aux1 = _AuxiliaryHead(512, num_classes, dropout_aux) if aux_logits else None
        self.aux2 = _AuxiliaryHead(528, num_classes, dropout_aux) if aux_logits else None
        self.maxpool, self.last_pool = (MaxPool2d(n, 2, ceil_mode=True) for n in (3, 2))
        self.avgpool, self.dropout = AdaptiveAvgPool2d(1), Dropout(dropout)
        self.fc = Linear(width, num_classes)
        _he_initialise(self)

    def forward(self: Any, x: Sites) -> Tensor | GoogLeNetOutputs:
        h = self.maxpool(self.conv3(self.conv2(self.maxpool(self.conv1(x)))))
        early = self.inception4a(self.maxpool(self.inception3b(self.inception3a(h))))
        late = self.inception4d(self.inception4c(self.inception4b(early)))
        h = self.inception5b(self.inception5a(self.last_pool(self.inception4e(late))))
        logits = self.fc(self.dropout(self.avgpool(h).flatten(1)))
        if self.training and self.aux1 is not None:
            return GoogLeNetOutputs(logits, self.aux2(late), self.aux1(early))
        return logits

    @staticmethod
    def loss(outputs: Tensor | GoogLeNetOutputs, labels: Tensor, aux_weight: float = 0.3) -> Tensor:
        """The cross-entropy of the logits, plus `aux_weight` times each auxiliary head's."""
        heads = [outputs] if isinstance(outputs, Tensor) else outputs
        main, *others = (torch.nn.functional.cross_entropy(head, labels) for head in heads)
        return main + aux_weight * sum(others)


class _AuxiliaryHead(Module):
    def __init__(self, in_channels: int, num_classes: int, dropout: float) -> None:
        super().__init__()
        self.pool, self.conv = AdaptiveAvgPool2d(4), conv_unit(in_channels, 128, 1)
        self.fc1, self.fc2 = Linear(128 * 4 * 4, 1024), Linear(1024, num_classes)
        self.dropout = Dropout(dropout)

    def forward(self, x: Sites) -> Tensor:
        return self.fc2(self.dropout(self.fc1(self.conv(self.pool(x)).flatten(1)).relu()))


def resnet18(num_classes: int = 1000, in_channels: int = 3) -> ResNet:
    """A `ResNet` of 18 layers."""
    return ResNet(18, num_classes, in_channels)


def resnet34(num_classes: int = 1000, in_channels: int = 3) -> ResNet:
    """A `ResNet` of 34 layers."""
    return ResNet(34, num_classes, in_channels)


def resnet50(num_classes: int = 1000, in_channels: int = 3) -> ResNet:
    """A `ResNet` of 50 layers."""
    return ResNet(50, num_classes, in_channels)


def resnet101(num_classes: int = 1000, in_channels: int = 3) -> ResNet:
    """A `ResNet` of 101 layers."""
    return ResNet(101, num_classes, in_channels)


def resnet152(num_classes: int = 1000, in_channels: int = 3) -> ResNet:
    """A `ResNet` of 152 layers."""
    return ResNet(152, num_classes, in_channels)
