"""Every threshold between routes. They depend on sizes alone, so a call always takes one route."""

import math

import torch

from graphnn.graph.checks import TINY
from graphnn.graph.structured.stencils import Window
from graphnn.ops.routes.backend import use_kernels

# few edges
FEW_EDGES = TINY  # below this, sorting them and launching a kernel cost more than the work
FEW_NUMBERS = 1 << 13  # in an operand, once it has a row for each edge

# generated, chunks, once per node
TRACED_EDGES = 256  # below this, tracing a user's message would never be repaid
CHUNK_NUMBERS = {"cpu": 1 << 20, "cuda": 1 << 25}  # in one value of one chunk
STORED_CHUNKS = 8  # a value with a row for each edge is stored whole unless it would fill more

# lifted models: below these, PyG's own code runs
LIFTED_NUMBERS = {"cpu": 3 << 17, "cuda": 1 << 24}  # that PyG would gather or read for all edges
POOLED_NUMBERS = 1 << 17  # in the input of a maximum over each graph, on the CPU
NORMALISED_NUMBERS = 1 << 19  # in that of a norm within each graph

# norms and pointwise steps on the CPU: below these, torch takes them one by one
FUSED_NUMBERS = 1 << 17  # in their input
FUSED_WORK = 3 << 18  # that times the number of steps
FRESH_BYTES = 32 << 20  # from this, glibc maps a tensor anew each time, and so a ReLU is ours

# a sum over neighbours and its product on the CPU: below this, they are separate kernels
JOINED_NUMBERS = 1 << 17  # in their input

# dense grid, dense matrix: estimates in multiply-adds, for a graph that lacks some edges
_IS_AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"

# How many dense multiply-adds take as long as one of ours. Only those for AVX2 are measured.
_SLOWDOWN = {
    "convolution": {"cpu": 1.0 if _IS_AVX2 else 2.0, "cuda": 8.0},
    "linear": {"cpu": 3.2 if _IS_AVX2 else 5.0, "cuda": 20.0},
    "attention": {"cpu": 3.0, "cuda": 16.0},
}
_MOVE = 60  # the cost of filling in a number of a dense matrix
_SITE = 150  # that of moving one between rows and an image
_EDGE = 8  # that of an edge beyond its products, in input channels or samples


def _slowdown(kind: str, device: torch.device) -> float:
    return _SLOWDOWN[kind][device.type] if use_kernels(device) else 100.0


def dense_convolution_wins(
    window: Window, batch: int, channels: tuple[int, int], groups: int
) -> bool:
    """For a masked grid, with `channels` at the window's source and target."""
    inner, width = channels[0] // groups, channels[1] // groups
    per_edge = 2 * _EDGE if inner == width == 1 else (inner + _EDGE) * max(width, _EDGE)
    rows = window.num_edges * (batch if window.source.num_samples is None else 1)
    areas = math.prod(window.source.size), math.prod(window.target.size)
    products = areas[1] * math.prod(window.rule.kernel_size) * groups * inner * width
    dense = batch * (products + _SITE * (areas[0] * channels[0] + areas[1] * channels[1]))
    return dense < rows * groups * per_edge * _slowdown("convolution", window.device)


def dense_linear_wins(cells: int, edges: int, batch: int, device: torch.device) -> bool:
    """For a weight matrix of `cells` entries, which must first be filled from the `edges`."""
    dense = cells * (batch + _MOVE) + edges * 2 * _MOVE
    return dense < edges * (batch + _EDGE) * _slowdown("linear", device)


def dense_attention_wins(scores: int, edges: int, device: torch.device) -> bool:
    """For a mask over so many `scores`."""
    return scores < edges * _slowdown("attention", device)
