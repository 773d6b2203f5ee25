"""Image models on meshes: what they keep of their answers, and their time against torch's.

`$GRAPHNN_DATA` holds `resnet18/model.safetensors` (timm/resnet18.a1_in1k) and MNIST's test set.
"""

import gzip
import os
import resource
from functools import partial
from pathlib import Path

import numpy
import torch
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from torch.nn import functional

import graphnn as gnn
from benchmarks.timing import race, report, run_jobs, seconds

DATA = Path(os.environ.get("GRAPHNN_DATA", ""))
SOBEL = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]]).view(1, 1, 3, 3) / 8


def pixels(height: int, width: int) -> Tensor:
    return torch.cartesian_prod(torch.arange(height), torch.arange(width)).double()


def jittered(side: int) -> Tensor:
    """A point anywhere in each pixel."""
    return pixels(side, side) + torch.rand(side * side, 2) - 0.5


def scattered(side: int) -> Tensor:
    return torch.rand(side * side, 2, dtype=torch.float64) * side


def patch(side: int) -> Tensor:
    """The points of an even sphere that lie in a patch of one radian by one."""
    points = gnn.graph.meshes.sphere.spiral(round(side * side * 4 * torch.pi))
    north, east = numpy.arcsin(points[:, 2]), numpy.arctan2(points[:, 1], points[:, 0])
    return torch.tensor(points[(abs(north) < 0.5) & (abs(east * numpy.cos(north)) < 0.5)])


def pretrained() -> nn.Module:
    model = gnn.models.resnet18().eval()
    model.load_state_dict(load_file(DATA / "resnet18/model.safetensors"))
    return model


def photographs() -> Tensor:
    """[6, 3, 224, 224]: three squares from each of scikit-learn's two, scaled as for ImageNet."""
    whole = torch.tensor(numpy.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255
    squares = torch.cat([whole[..., left : left + 427] for left in (0, 106, 213)])
    small = functional.interpolate(squares, 224, mode="bilinear", antialias=True)
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (small - mean) / spread


@torch.no_grad()
def cosines(model: nn.Module, images: Tensor, mesh: gnn.Mesh) -> Tensor:
    """Between the logits on the mesh and on the flat images, each less its mean."""
    found, flat = model(mesh.from_image(images)), model(images)
    return functional.cosine_similarity(*(z - z.mean(1, keepdim=True) for z in (found, flat)))


def digit_model() -> tuple[nn.Module, Tensor, Tensor]:
    """A lifted CNN trained on 8,000 flat digits, and the other 2,000 with their labels."""
    files = (DATA / f"mnist/t10k-{name}-ubyte.gz" for name in ("images-idx3", "labels-idx1"))
    raw_images, raw_labels = (bytearray(gzip.decompress(file.read_bytes())) for file in files)
    images = torch.frombuffer(raw_images, dtype=torch.uint8, offset=16).view(-1, 1, 28, 28) / 255
    labels = torch.frombuffer(raw_labels, dtype=torch.uint8, offset=8).long()
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * 7 * 7, 10)),
    )
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(3):
        for rows in torch.randperm(8_000).split(64):
            optimiser.zero_grad()
            functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimiser.step()
    return gnn.lift(model.eval()), images[8_000:], labels[8_000:]


def turning_error(mesh: gnn.Mesh, angle: float) -> tuple[Tensor, Tensor]:
    """[N] each: Sobel's slope on a turned signal, and its error against the exact, turned slope."""
    x, y, z = mesh.points.T
    east, radius = torch.atan2(y, x) - angle, torch.hypot(x, y)
    values = radius**3 * torch.sin(3 * east) * (1 + z)
    slope = functional.conv2d(mesh.signal(values[None, None]), SOBEL.double(), padding=1)
    exact = 3 * radius**2 * torch.cos(3 * east) * (1 + z)
    return exact, slope.dense()[0, 0] / mesh.spacing[1] - exact


def answers() -> None:
    model, images = pretrained(), photographs()
    digits_model, digits, labels = digit_model()

    def accuracy(inputs: object) -> float:
        return (digits_model(inputs).argmax(1) == labels).float().mean().item()

    print(f"flat digits {accuracy(digits):.2%}")
    for make in (jittered, scattered, patch):
        found = cosines(model, images, gnn.Mesh(make(224)))
        scores = [accuracy(gnn.Mesh(make(28)).from_image(digits)) for _ in range(5)]
        print(
            f"{make.__name__}: cosine {found.min():.3f} to {found.max():.3f},",
            f"digits {min(scores):.2%} to {max(scores):.2%}",
        )
    for count in (5_000, 50_000):
        exact, error = turning_error(gnn.Mesh.sphere(count), 0.7)
        print(f"a sphere of {count:,}: worst error {error.abs().max() / exact.abs().max():.2%}")


def steps() -> None:
    """Plain tensors take torch's own operators, in whichever layout is faster."""
    model, side = gnn.models.resnet18(), 224
    turned = gnn.models.resnet18().to(memory_format=torch.channels_last)

    def step(model: nn.Module, inputs: object) -> None:
        with torch.set_grad_enabled(model.training):
            out = model(inputs)
        if model.training:
            model.zero_grad()
            out.square().mean().backward()

    for name, mesh in (("plane", gnn.Mesh(jittered(side))), ("sphere", gnn.Mesh.sphere(side**2))):
        for batch in (1, 8):
            images = torch.randn(batch, 3, side, side)
            last = images.contiguous(memory_format=torch.channels_last)
            for is_training in (False, True):
                model.train(is_training), turned.train(is_training)
                contenders = {
                    "graphnn": partial(step, model, mesh.from_image(images)),
                    "torch": partial(step, model, images),
                    "channels last": partial(step, turned, last),
                }
                job = "training" if is_training else "inference"
                report(f"{name}, batch {batch}, {job}", race(contenders, 2.0))


@torch.no_grad()
def building() -> None:
    """With ResNet-18's levels and windows. The peak is the process's, so sizes rise."""

    def build(points: Tensor) -> None:
        mesh = gnn.Mesh(points)
        for size, stride in ((7, 2), (3, 2), *((3, 1), (3, 2)) * 3, (3, 1)):
            window = mesh.window(size, stride, size // 2)
            window.edge_index, (mesh := window.target)

    build(jittered(32)), build(gnn.Mesh.sphere(1_000).points)
    for side in (224, 1_000):
        for name, points in (("plane", jittered(side)), ("sphere", patch(side))):
            taken = seconds(partial(build, points))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            print(f"{name}, {len(points):,} points: {taken:.2f} s, peak {peak:.1f} GiB", flush=True)


if __name__ == "__main__":
    run_jobs(__doc__, building, steps, answers)
