"""What several notebooks need: a row of axes, the digits, and a plain training loop."""

from collections.abc import Callable
from typing import Any

import torch
from matplotlib import pyplot
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor
from torch.nn.functional import cross_entropy


def panels(count: int, height: float = 3.2, width: float = 11) -> Any:
    return pyplot.subplots(1, count, figsize=(width, height), layout="constrained")[1]


def show_images(images: dict[str, Tensor]) -> None:
    for ax, (title, image) in zip(panels(len(images), 2.8), images.items(), strict=True):
        ax.imshow(image.detach().squeeze(), cmap="gray")
        ax.set_title(title, fontsize=10)
        ax.set(xticks=[], yticks=[])


def digits() -> tuple[Tensor, ...]:
    """Training and test images [N, 1, 8, 8], and their labels (Alpaydin and Kaynak, 1998)."""
    pixels, labels = load_digits(return_X_y=True)
    images = pixels.astype("float32").reshape(-1, 1, 8, 8) / 16
    return tuple(map(torch.from_numpy, train_test_split(images, labels, random_state=0)))


def train(
    model: torch.nn.Module, x: Tensor, y: Tensor, epochs: int = 10, lr: float = 0.005,
    loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy,
) -> list[float]:  # fmt: skip
    """Returns the loss of each batch, and leaves the model in evaluation mode."""
    optimizer, losses = torch.optim.Adam(model.train().parameters(), lr), []
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            value = loss(model(x[rows]), y[rows])
            value.backward()
            optimizer.step()
            losses.append(value.item())
    model.eval()
    return losses


def accuracy(model: torch.nn.Module, x: Any, y: Tensor) -> float:
    return (model(x).argmax(1) == y).float().mean().item()


def count_parameters(model: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())
