"""An unedited Transformer within `gnn.using`, against itself with the same window as a mask."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.profiler import profile

import graphnn as gnn
from benchmarks.timing import race, report, run_jobs

WIDTH, HEADS, WINDOW = 256, 4, 128


class Block(nn.Module):
    """As GPTs are written, with torch's function."""

    def __init__(self) -> None:
        super().__init__()
        self.into, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.norm, wide = nn.LayerNorm(WIDTH), 4 * WIDTH
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, wide), nn.GELU(), nn.Linear(wide, WIDTH)
        )

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = self.into(self.norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def step(model: nn.Module, x: Tensor, *mask: Tensor) -> None:
    with torch.set_grad_enabled(model.training):
        out = model(x, *mask)
    if model.training:
        out.square().mean().backward()


def following(model: nn.Module, x: Tensor) -> None:
    with gnn.using(gnn.sliding_window(x.shape[1], WINDOW)):
        step(model, x)


def speed() -> None:
    x, at = torch.randn(1, 8_192, WIDTH), torch.arange(8_192)
    mask = torch.where((at[:, None] - at).abs() < WINDOW, 0, -torch.inf)
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, batch_first=True)
    for model in (Block(), layer):
        for is_training in (False, True):
            lifted = gnn.lift(model.train(is_training))
            steps = {
                "graphnn": lambda lifted=lifted: following(lifted, x),
                "mask": lambda model=model: step(model, x, mask),
            }
            job = "training" if is_training else "inference"
            report(f"{type(model).__name__}, {job}", race(steps, 2.0))


def memory() -> None:
    """The peak of torch's allocations in a training step."""
    model = gnn.lift(Block())
    for length in (8_192, 81_920):
        x = torch.randn(1, length, WIDTH)
        with profile(profile_memory=True) as run:
            following(model, x)
        changes = [e for e in run.profiler.kineto_results.events() if e.name() == "[memory]"]
        sizes = torch.tensor([e.nbytes() for e in sorted(changes, key=lambda e: e.start_ns())])
        print(f"{length:,} tokens: {sizes.cumsum(0).max() / 2**20:,.0f} MiB", flush=True)


if __name__ == "__main__":
    run_jobs(__doc__, speed, memory)
