"""Numba versions."""

import torch
from torch import Tensor

from graphnn.graph.csr import Csr
from graphnn.kernels.cpu_only.sites.cpu import move
from graphnn.runtime.jit import Body, Kernel, Pointer
from graphnn.runtime.simd import Tile, full, load, part_sums, store

PANEL_BYTES = 1 << 18  # half of a small second-level cache
TASK_EDGES = 1 << 15


@Kernel
def _multiply(dtype: torch.dtype, lanes: int) -> Body:
    tile = Tile(dtype, 1, lanes)
    is_narrow = lanes * dtype.itemsize <= 128

    def body(
        task: int, pieces: int, num_src: int, num_dst: int, offsets: Pointer, neighbours: Pointer,
        edges: Pointer, x: Pointer, weight: Pointer, bias: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        panel, piece = task // pieces, task % pieces
        base = panel * num_src * lanes
        for row in range(piece * num_dst // pieces, (piece + 1) * num_dst // pieces):
            k, stop = offsets[row], offsets[row + 1]
            even, odd = full(tile, 0.0), full(tile, 0.0)
            while is_narrow and k + 1 < stop:  # two sums, so that no addition waits for the last
                even += load(tile, x, base + neighbours[k] * lanes, lanes) * weight[edges[k]]
                odd += load(tile, x, base + neighbours[k + 1] * lanes, lanes) * weight[edges[k + 1]]
                k += 2
            for last in range(k, stop):
                even += load(tile, x, base + neighbours[last] * lanes, lanes) * weight[edges[last]]
            even += odd
            if bias is not None:
                even += bias[row]
            store(even, out, (panel * num_dst + row) * lanes, lanes)

    return body


@Kernel
def _correlate(dtype: torch.dtype, lanes: int) -> Body:
    tile, one = Tile(dtype, 1, lanes), Tile(dtype, 1, 1)

    def body(
        task: int, pieces: int, num_src: int, num_dst: int, offsets: Pointer, neighbours: Pointer,
        edges: Pointer, panels: int, x: Pointer, y: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        for panel in range(panels):
            base = panel * num_src * lanes
            for row in range(task * num_dst // pieces, (task + 1) * num_dst // pieces):
                own = load(tile, y, (panel * num_dst + row) * lanes, lanes)
                for k in range(offsets[row], offsets[row + 1]):
                    dot = part_sums(load(tile, x, base + neighbours[k] * lanes, lanes) * own)
                    if panel > 0:
                        dot += load(one, out, edges[k], 1)
                    store(dot, out, edges[k], 1)

    return body


def _lanes(x: Tensor) -> int:
    batch, nodes = x.shape
    widest = 256 if nodes * 256 <= PANEL_BYTES else 128 if nodes * 128 <= PANEL_BYTES else 64
    return 1 if batch == 1 else min(widest // x.itemsize, max(1 << (batch - 1).bit_length(), 8))


def _in_panels(x: Tensor, lanes: int) -> Tensor:
    """[B, N] -> [panels N, lanes]"""
    if lanes == 1:
        return x.view(-1, 1)
    if spare := -x.shape[0] % lanes:
        x = torch.nn.functional.pad(x, (0, 0, 0, spare))
    rows = x.new_empty(x.numel() // lanes, lanes)
    move(True, None, x.view(-1, lanes, x.shape[1]), rows)
    return rows


def _shared(csr: Csr, x: Tensor) -> tuple:
    pieces = min(-(-csr.edge.shape[0] // TASK_EDGES), 16)
    return pieces + pieces % 2, x.shape[1], csr.offsets.shape[0] - 1, *csr


def multiply(csr: Csr, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    lanes, shared = _lanes(x), _shared(csr, x)
    panels, num_dst = -(-x.shape[0] // lanes), shared[2]
    out = x.new_empty(panels * lanes, num_dst)
    rows = out if lanes == 1 else x.new_empty(panels * num_dst, lanes)
    _multiply(
        (x.dtype, lanes), panels * shared[0], *shared, _in_panels(x, lanes), weight, bias, rows
    )
    if lanes > 1:
        move(False, None, out.view(panels, lanes, num_dst), rows)
    return out.resize_(x.shape[0], num_dst)


def correlate(csr: Csr, x: Tensor, y: Tensor) -> Tensor:
    lanes, shared, out = _lanes(x), _shared(csr, x), x.new_empty(csr.edge.shape)
    operands = -(-x.shape[0] // lanes), _in_panels(x, lanes), _in_panels(y, lanes)
    _correlate((x.dtype, lanes), shared[0], *shared, *operands, out)
    return out
