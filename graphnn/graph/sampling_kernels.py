"""The loops that draw neighbours and number them, on the CPU.

A node's draws depend on the key and on its id alone, never on the thread or on other nodes.
"""

import math

import numba
from numpy import uint64

from graphnn.runtime.jit import Body, Kernel, Pointer

TASK_NODES = 256
_STRIDE = 0x9E3779B97F4A7C15


@numba.njit(inline="always")
def _mixed(bits: int) -> uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = uint64(bits)
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state ^ (state >> uint64(31))


@numba.njit(inline="always")
def _uniform(stream: int, draw: int) -> float:
    """In [0, 1)."""
    return (
        numba.int64(_mixed(uint64(stream) + uint64(draw) * uint64(_STRIDE)) >> uint64(11)) / 2.0**53
    )


@Kernel
def count_draws() -> Body:
    """`offsets` [count + 1] for at most `fanout` edges into each of `nodes`."""

    def body(
        task: int, nodes: Pointer, count: int, starts: Pointer, fanout: int, offsets: Pointer
    ) -> None:
        offsets[0] = total = 0
        for at in range(count):
            total += min(starts[nodes[at] + 1] - starts[nodes[at]], fanout)
            offsets[at + 1] = total

    return body


@Kernel
def draw_edges() -> Body:
    """Fills each node's share of `places` in the CSR, of their `sources`, and of `targets`."""

    def body(
        task: int, key: int, nodes: Pointer, count: int, starts: Pointer, neighbours: Pointer,
        weights: Pointer, times: Pointer, offsets: Pointer, places: Pointer,
        sources: Pointer, targets: Pointer,
    ) -> None:  # fmt: skip
        first, last = task * TASK_NODES, min((task + 1) * TASK_NODES, count)
        for at in range(first, last):
            node, out = nodes[at], offsets[at]
            start, degree, wanted = (
                starts[node],
                starts[node + 1] - starts[node],
                offsets[at + 1] - out,
            )
            stream = _mixed(key ^ node)
            for slot in range(wanted):
                targets[out + slot], places[out + slot] = at, start + slot
            if wanted == degree or wanted == 0:
                continue
            if weights is not None:
                _race(stream, start, degree, wanted, weights, times, places, out)
            elif wanted * wanted <= 16 * degree:
                _floyd(stream, start, degree, wanted, places, out)
            else:
                _scan(stream, start, degree, wanted, places, out)
        # In a loop of their own, these cache misses overlap.
        for edge in range(offsets[first], offsets[last]):
            sources[edge] = neighbours[places[edge]]

    return body


@numba.njit(error_model="numpy", _nrt=False)
def _floyd(stream: int, start: int, degree: int, wanted: int, places: Pointer, out: int) -> None:
    """Floyd's uniform subset, in time wanted^2."""
    for slot in range(wanted):
        top = degree - wanted + slot
        place, is_taken = start + int(_uniform(stream, slot) * (top + 1)), False
        for earlier in range(slot):
            is_taken |= places[out + earlier] == place
        places[out + slot] = start + top if is_taken else place


@numba.njit(error_model="numpy", _nrt=False)
def _scan(stream: int, start: int, degree: int, wanted: int, places: Pointer, out: int) -> None:
    """Selection sampling, in time degree."""
    found = 0
    for edge in range(degree):
        if int(_uniform(stream, edge) * (degree - edge)) < wanted - found:
            places[out + found] = start + edge
            found += 1


@numba.njit(error_model="numpy", _nrt=False)
def _race(
    stream: int, start: int, degree: int, wanted: int,
    weights: Pointer, times: Pointer, places: Pointer, out: int,
) -> None:  # fmt: skip
    """The first arrivals, at exponential times with the weights as rates.

    It jumps over the edges that would come too late (Efraimidis and Spirakis, 2006).
    """
    for slot in range(wanted):
        times[out + slot] = -math.log1p(-_uniform(stream, 2 * slot)) / weights[start + slot]
    edge = wanted
    while edge < degree:
        latest = out
        for slot in range(out + 1, out + wanted):
            latest = slot if times[slot] > times[latest] else latest
        jump = -math.log1p(-_uniform(stream, 2 * edge + 1)) / times[latest]
        while edge < degree and weights[start + edge] <= jump:
            jump -= weights[start + edge]
            edge += 1
        if edge < degree:
            rate = weights[start + edge]
            in_time = math.expm1(-rate * times[latest])
            times[latest] = -math.log1p(_uniform(stream, 2 * edge) * in_time) / rate
            places[latest] = start + edge
            edge += 1


@Kernel
def number_sources() -> Body:
    """Replaces `sources` by their places in `nodes`, which grows from `count` to `total[0]`.

    The first `count` nodes are the targets, which may repeat. `numbers` has a zero for each node
    of the graph, before and after.
    """

    def body(
        task: int, sources: Pointer, offsets: Pointer, nodes: Pointer, count: int,
        numbers: Pointer, total: Pointer,
    ) -> None:  # fmt: skip
        num_edges = offsets[count]
        for at in range(count):
            numbers[nodes[at]] = at + 1
        for edge in range(num_edges):  # with no branch, since half would be guessed wrong
            source = sources[edge]
            number = numbers[source]
            is_new = numba.int64(number == 0)
            nodes[count] = source
            count += is_new
            number += count & -is_new
            numbers[source], sources[edge] = number, number - 1
        for at in range(count):
            last_copy = numbers[nodes[at]] - 1
            if last_copy == at:
                numbers[nodes[at]] = 0
                continue
            # Each copy of a repeated target has its own self-loops, or they would not be loops.
            for edge in range(offsets[at], offsets[at + 1]):
                if sources[edge] == last_copy:
                    sources[edge] = at
        total[0] = count

    return body
