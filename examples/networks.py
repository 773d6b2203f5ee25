"""Trains a CNN, an encoder-decoder, a model with two heads and a decision forest on digits."""

import argparse
from pathlib import Path

import torch
from handwriting import Part, error, read, train
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

import graphnn as gnn

WIDTH = 32 * 2 * 2


def stem() -> nn.Module:
    return nn.Sequential(
        gnn.nn.SmallKernels(1, 16, depth=1, batch_norm=True),
        gnn.nn.Residual(16, 32, stride=2),
        gnn.nn.Residual(32, 32, stride=2),
        gnn.nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
    )


def cnn(training: Part, test: Part, epochs: int) -> str:
    model = nn.Sequential(stem(), gnn.nn.Linear(WIDTH, 10))
    train(model, lambda x, y: cross_entropy(model(x), y), training, epochs)
    return f"test accuracy {1 - error(model, test):.1%}"


def encoder_decoder(training: Part, test: Part, epochs: int) -> str:
    """Removes noise from the images."""
    model = gnn.models.EncoderDecoder(1, 1, widths=(8, 16), upsample="unpool", skips=True)

    def noisy(x: Tensor) -> Tensor:
        return x + 0.4 * torch.randn_like(x)

    train(model, lambda x, _: mse_loss(model(noisy(x)), x), training, epochs)
    with torch.no_grad():
        seen = noisy(test.images)
        before, after = (mse_loss(x.clamp(0, 1), test.images) for x in (seen, model(seen)))
    return f"test squared error {after:.4f}, from {before:.4f} with the noise"


def multi_head(training: Part, test: Part, epochs: int) -> str:
    """Names the digit and says how far it was moved sideways."""
    heads = {"digit": gnn.nn.Linear(WIDTH, 10), "shift": gnn.nn.Linear(WIDTH, 1)}
    model = gnn.nn.MultiHead(stem(), heads, losses={"shift": mse_loss}, weights={"shift": 0.5})

    def moved(x: Tensor) -> tuple[Tensor, Tensor]:
        shifts = torch.randint(-1, 2, (len(x), 1))
        rolled = [
            image.roll(int(n) * x.shape[3] // 7, 2) for image, n in zip(x, shifts, strict=True)
        ]
        return torch.stack(rolled), shifts.float()

    def loss(x: Tensor, y: Tensor) -> Tensor:
        x, shifts = moved(x)
        return model.loss(model(x), {"digit": y, "shift": shifts})

    train(model, loss, training, epochs)
    x, shifts = moved(test.images)
    wrong = error(lambda x: model(x)["digit"], Part(x, test.labels))
    miss = mse_loss(model(x)["shift"], shifts)
    return f"test accuracy {1 - wrong:.1%}, and a squared error of {miss:.3f} in the shift"


def forest(training: Part, test: Part, epochs: int) -> str:
    model = gnn.models.DecisionForest(WIDTH, 10, num_trees=5, depth=5, features=stem())
    batches = list(zip(training.images.split(500), training.labels.split(500), strict=True))
    train(model, model.loss, training, epochs, before_epoch=lambda: model.update_leaves(batches))
    model.update_leaves(batches)
    return f"test accuracy {1 - error(model, test):.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="a folder with MNIST's t10k files")
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args()
    training, _, test = read(args.mnist)
    print(f"{len(training.labels):,} images to train on and {len(test.labels):,} to test")
    for example in (cnn, encoder_decoder, multi_head, forest):
        torch.manual_seed(0)
        print(f"{example.__name__}: {example(training, test, args.epochs)}", flush=True)
