"""The loops that draw neighbours and number them, on the CPU.

A node's draws depend on the key and on its id alone, never on the thread or on other nodes.

Hidden edges are gaps in the CSR's rows. `gaps` lists their places, rising, and the first
`num_seeds` nodes each have the first and the count of their own in `own_gaps` [num_seeds, 2].
Edges are drawn as if the row were closed up, and then moved past the gaps before them.
"""

import math

import numba
from numpy import uint64

from graphnn.runtime.jit import Body, Kernel, Pointer, helper

TASK_NODES = 256
_STRIDE = 0x9E3779B97F4A7C15


@helper
def _mixed(state: uint64) -> uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state ^ (state >> uint64(31))


@helper
def _uniform(stream: int, draw: int) -> float:
    """In [0, 1)."""
    return (
        numba.int64(_mixed(uint64(stream) + uint64(draw) * uint64(_STRIDE)) >> uint64(11)) / 2.0**53
    )


@helper
def _gaps_before(place: int, known: int, gaps: Pointer, first_gap: int, num_gaps: int) -> int:
    """How many of a row's gaps precede `place` in the closed-up row, if `known` do at least."""
    while known < num_gaps and gaps[first_gap + known] <= place + known:
        known += 1
    return known


@Kernel
def count_draws() -> Body:
    """`offsets` [count + 1] for at most `fanout` edges into each of `nodes`."""

    def body(
        task: int,
        nodes: Pointer,
        count: int,
        starts: Pointer,
        own_gaps: Pointer,
        num_seeds: int,
        fanout: int,
        offsets: Pointer,
    ) -> None:
        for at in range(count):  # in a loop of their own, these cache misses overlap
            offsets[at + 1] = starts[nodes[at] + 1] - starts[nodes[at]]
        offsets[0] = total = 0
        for at in range(count):
            num_gaps = own_gaps[2 * at + 1] if at < num_seeds else 0
            total += min(offsets[at + 1] - num_gaps, fanout)
            offsets[at + 1] = total

    return body


@Kernel
def draw_edges() -> Body:
    """Fills each node's share of `places` in the CSR, of their `sources`, and of `targets`."""

    def body(
        task: int, key: int, nodes: Pointer, count: int, starts: Pointer, neighbours: Pointer,
        gaps: Pointer, own_gaps: Pointer, num_seeds: int,
        weights: Pointer, times: Pointer, offsets: Pointer, places: Pointer,
        sources: Pointer, targets: Pointer,
    ) -> None:  # fmt: skip
        first, last = task * TASK_NODES, min((task + 1) * TASK_NODES, count)
        for at in range(first, last):
            node, out = nodes[at], offsets[at]
            first_gap = num_gaps = numba.int64(0)  # a literal would compile the helper twice
            if at < num_seeds:
                first_gap, num_gaps = own_gaps[2 * at], own_gaps[2 * at + 1]
            start, wanted = starts[node], offsets[at + 1] - out
            degree = starts[node + 1] - start - num_gaps
            stream = _mixed(uint64(key ^ node))
            for slot in range(wanted):
                targets[out + slot], places[out + slot] = at, start + slot
            if 0 < wanted < degree:
                if weights is not None:
                    row_gaps = gaps, first_gap, num_gaps
                    _race(stream, start, degree, wanted, weights, row_gaps, times, places, out)
                elif wanted * wanted <= 16 * degree:
                    _floyd(stream, start, degree, wanted, places, out)
                else:
                    _scan(stream, start, degree, wanted, places, out)
            if num_gaps:
                passed = previous = numba.int64(0)
                for edge in range(out, out + wanted):
                    place = places[edge]
                    known = passed if place > previous else 0
                    passed = _gaps_before(place, known, gaps, first_gap, num_gaps)
                    places[edge], previous = place + passed, place
        # In a loop of their own, these cache misses overlap.
        for edge in range(offsets[first], offsets[last]):
            sources[edge] = neighbours[places[edge]]

    return body


@helper
def _floyd(stream: int, start: int, degree: int, wanted: int, places: Pointer, out: int) -> None:
    """Floyd's uniform subset, in time wanted^2."""
    for slot in range(wanted):
        top = degree - wanted + slot
        place, is_taken = start + int(_uniform(stream, slot) * (top + 1)), False
        for earlier in range(slot):
            is_taken |= places[out + earlier] == place
        places[out + slot] = start + top if is_taken else place


@helper
def _scan(stream: int, start: int, degree: int, wanted: int, places: Pointer, out: int) -> None:
    """Selection sampling, in time degree."""
    found = 0
    for edge in range(degree):
        if int(_uniform(stream, edge) * (degree - edge)) < wanted - found:
            places[out + found] = start + edge
            found += 1


@helper
def _race(
    stream: int, start: int, degree: int, wanted: int,
    weights: Pointer, row_gaps: tuple[Pointer, int, int], times: Pointer, places: Pointer, out: int,
) -> None:  # fmt: skip
    """The first arrivals, at exponential times with the weights as rates.

    It jumps over the edges that would come too late (Efraimidis and Spirakis, 2006).
    """
    passed = numba.int64(0)
    for slot in range(wanted):
        passed = _gaps_before(start + slot, passed, *row_gaps)
        rate = weights[start + slot + passed]
        times[out + slot] = -math.log1p(-_uniform(stream, 2 * slot)) / rate
    edge = wanted
    while edge < degree:
        latest = out
        for slot in range(out + 1, out + wanted):
            latest = slot if times[slot] > times[latest] else latest
        jump = -math.log1p(-_uniform(stream, 2 * edge + 1)) / times[latest]
        while edge < degree:
            passed = _gaps_before(start + edge, passed, *row_gaps)
            rate = weights[start + edge + passed]
            if rate > jump:
                break
            jump -= rate
            edge += 1
        if edge < degree:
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
        num_targets, num_edges = count, offsets[count]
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
        # Each copy of a repeated target has its own self-loops, or they would not be loops.
        for at in range(num_targets):
            last_copy = numbers[nodes[at]] - 1
            if last_copy != at:
                for edge in range(offsets[at], offsets[at + 1]):
                    if sources[edge] == last_copy:
                        sources[edge] = at
        for at in range(count):
            numbers[nodes[at]] = 0
        total[0] = count

    return body
