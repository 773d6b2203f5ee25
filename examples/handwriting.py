"""Handwritten digits, and the training loop that the examples on them share."""

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy
import torch
from sklearn.datasets import load_digits
from torch import Tensor


class Part(NamedTuple):
    images: Tensor  # [N, 1, H, W], from 0 to 1
    labels: Tensor


def read(mnist: Path | None) -> list[Part]:
    """A fixed random split into 70% to train on, 10% for validation and 20% to test.

    The images are the 10,000 of MNIST's `t10k` files in the folder `mnist`, or else the 1,797
    that ship with scikit-learn.
    """
    if mnist is None:
        pixels, labels = load_digits(return_X_y=True)
        images = pixels.reshape(-1, 1, 8, 8) / 16
    else:
        pixels, labels = (
            numpy.frombuffer(
                gzip.decompress((mnist / name).read_bytes()), numpy.uint8, offset=start
            )
            for name, start in (("t10k-images-idx3-ubyte.gz", 16), ("t10k-labels-idx1-ubyte.gz", 8))
        )
        images = pixels.reshape(-1, 1, 28, 28) / 255
    x, y = torch.tensor(images, dtype=torch.float32), torch.tensor(labels, dtype=torch.int64)
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(0))
    return [
        Part(x[ids], y[ids]) for ids in order.tensor_split([len(y) * 7 // 10, len(y) * 8 // 10])
    ]


def train(
    model: torch.nn.Module, loss: Callable[[Tensor, Tensor], Tensor], part: Part, epochs: int,
    rate: float = 3e-3, before_epoch: Callable[[], None] = lambda: None,
) -> None:  # fmt: skip
    """Adam on batches of 64, with a rate that falls to zero. It ends in evaluation mode."""
    optimizer = torch.optim.Adam(model.train().parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        before_epoch()
        for batch in torch.randperm(len(part.labels)).split(64):
            optimizer.zero_grad()
            loss(part.images[batch], part.labels[batch]).backward()
            optimizer.step()
        schedule.step()
    model.eval()


@torch.no_grad()
def error(classify: Callable[[Tensor], Tensor], part: Part) -> float:
    return (classify(part.images).argmax(1) != part.labels).float().mean().item()
