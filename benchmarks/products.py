"""Dense products on the CPU: `project` against each way that torch's libraries offer.

    python -m benchmarks.products [--jobs forward training forces halves small]

Cells are GFLOP/s. The two ratios are graphnn's speed over that of `F.linear`, and over the best.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.timing import Step, race, run_jobs
from graphnn.kernels.cpu_only.linear.choice import for_product, processor
from graphnn.ops.nodes.projection import project

Way = Callable[[Tensor, Tensor, Tensor], Tensor]
Shape = tuple[int, int, int]  # rows, inputs, outputs

TUNED = [
    (700, 64, 64),
    (700, 300, 300),
    (2_000, 128, 128),
    (20_000, 16, 16),
    (20_000, 100, 47),
    (20_000, 50, 100),
    (200_000, 64, 64),
    (10_000, 256, 256),
    (10_000, 384, 128),
    (10_000, 832, 64),
    (3_000, 600, 600),
]
UNTUNED = [(1_300, 200, 200), (5_000, 96, 96), (7_780, 147, 333), (60_000, 9, 80), (90_000, 72, 40)]
SMALL = [(1, 16, 16), (30, 64, 64), (700, 16, 16)]
BUDGET = 0.08  # the least seconds for each way at each shape
FLOPS_PER_BUDGET = 4e9  # of one call, for each second


def as_convolution(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Rows are pixels, channels last. With one thread, torch uses oneDNN from 16 images."""
    images = x.view(math.gcd(len(x), 20), -1, 1, x.shape[1]).permute(0, 3, 1, 2)
    out = functional.conv2d(images, weight[:, :, None, None], bias)
    return out.permute(0, 2, 3, 1).flatten(0, 2)


def by_onednn_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """It has no derivative."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def by_onednn_tensors(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch._C._nn.mkldnn_linear(x.to_mkldnn(), weight, bias).to_dense()


PLAIN: dict[str, Way] = {"graphnn": project, "F.linear": functional.linear}
ONEDNN: dict[str, Way] = {"1x1 conv": as_convolution, "mkldnn_linear": by_onednn_tensors}
HAS_ONEDNN = torch.backends.mkldnn.is_available()


def inference(way: Way, x: Tensor, weight: Tensor, bias: Tensor, grad: Tensor) -> None:
    with torch.no_grad():
        way(x, weight, bias)


def with_gradients(way: Way, x: Tensor, weight: Tensor, bias: Tensor, grad: Tensor) -> None:
    torch.autograd.grad(way(x, weight, bias), (x, weight, bias), grad)


def with_forces(way: Way, x: Tensor, weight: Tensor, bias: Tensor, grad: Tensor) -> None:
    """The weight's gradient for a loss on the input's gradient."""
    (force,) = torch.autograd.grad(way(x, weight, bias), x, grad, create_graph=True)
    torch.autograd.grad(force, (weight, grad), x.detach())


def operands(shape: Shape, dtype: torch.dtype = torch.float32) -> list[Tensor]:
    rows, inner, width = shape
    sizes = (rows, inner), (width, inner), (width,), (rows, width)
    return [torch.randn(size, dtype=dtype, requires_grad=True) for size in sizes]


def compare(label: str, steps: dict[str, Step], flops: float) -> None:
    # A call that follows a peer's gets fresh memory, so a turn needs several.
    times = race(steps, max(BUDGET, flops / FLOPS_PER_BUDGET))
    best = min(ms for name, ms in times.items() if name != "graphnn")
    ratios = f"{times['F.linear'] / times['graphnn']:5.2f}x {best / times['graphnn']:5.2f}x"
    cells = "  ".join(f"{name} {flops / ms / 1e6:.0f}" for name, ms in times.items())
    print(f"{label:<38} {ratios}   {cells}", flush=True)


def table(
    run: Callable[..., None],
    products: int,
    ways: dict[str, Way],
    shapes: list[Shape],
    dtype: torch.dtype = torch.float32,
) -> None:
    print(f"\n{run.__name__}, {dtype}")
    for shape in shapes:
        tensors, (rows, inner, width) = operands(shape, dtype), shape
        label = f"{rows} x {inner} x {width} ({for_product(*shape, dtype)})"
        steps: dict[str, Step] = {name: partial(run, way, *tensors) for name, way in ways.items()}
        mark = ", untuned" if shape in UNTUNED else ""
        compare(label + mark, steps, 2 * products * rows * inner * width)


def forward() -> None:
    others = {**ONEDNN, "pointwise": by_onednn_linear} if HAS_ONEDNN else {}
    table(inference, 1, PLAIN | others, TUNED + UNTUNED)


def training() -> None:
    table(with_gradients, 3, PLAIN | (ONEDNN if HAS_ONEDNN else {}), TUNED + UNTUNED)


def forces() -> None:
    table(with_forces, 4, PLAIN, [(2_000, 128, 128), (20_000, 50, 100), *UNTUNED[:3]])


def halves() -> None:
    for dtype in (torch.bfloat16, torch.float16):
        table(with_gradients, 3, PLAIN, [(64, 64, 64), (2_000, 128, 128), (5_000, 96, 96)], dtype)


def small() -> None:
    print("\nmicroseconds for a forward call")
    for shape in SMALL:
        x, weight, bias, _ = operands(shape)
        times = race({name: partial(way, x, weight, bias) for name, way in PLAIN.items()}, BUDGET)
        cells = "  ".join(f"{name} {1e3 * ms:.1f}" for name, ms in times.items())
        print(f"{' x '.join(map(str, shape)):<38} {cells}")


if __name__ == "__main__":
    print(f"{processor()}, {torch.get_num_threads()} threads")
    run_jobs(__doc__, forward, training, forces, halves, small)
