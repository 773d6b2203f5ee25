"""The loops that draw neighbours and number them, on the CPU.

A node's draws depend on the key and on its id alone, never on the thread or on other nodes.

Edges are drawn from windows of the sampler's rows: a node's whole row, or its run of each relation,
up to any time. A window is a row of `WINDOW` numbers.

Hidden edges are gaps in the rows of the first `num_seeds` nodes. `gaps` lists their places, rising.
Edges are drawn as if the row were closed up, and then moved past the gaps before them.
"""

import math

import numba
from numpy import uint64

from graphnn.runtime.jit import Body, Kernel, Pointer, helper

TASK_WINDOWS = 256
WINDOW = 6
_OWNER, _RELATION, _START, _DEGREE, _FIRST_GAP, _NUM_GAPS = range(WINDOW)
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


@helper
def count_up_to(values: Pointer, start: int, end: int, bound: float) -> int:
    """The first place from `start` to `end` at which the rising `values` are above `bound`."""
    size = end - start
    while size > 0:  # with no branch, since half would be guessed wrong
        half = size >> 1
        is_below = numba.int64(values[start + half] <= bound)
        start += (size - half) & -is_below
        size = half
    return start


@Kernel
def find_windows() -> Body:
    """Fills `windows`, and `offsets` [windows + 1] for at most `fanout` edges from each.

    With `first_runs` [nodes + 1], `starts` are those of runs, each of one of the `relations`. With
    `times`, a node sees the edges up to its own of the `moments`.
    """

    def body(
        task: int,
        nodes: Pointer,
        moments: Pointer,
        count: int,
        first_runs: Pointer,
        relations: Pointer,
        starts: Pointer,
        times: Pointer,
        gaps: Pointer,
        num_gaps: int,
        num_seeds: int,
        fanout: int,
        windows: Pointer,
        offsets: Pointer,
    ) -> None:
        found = 0
        for at in range(count):  # in a loop of their own, these cache misses overlap
            first, last = nodes[at], nodes[at] + 1
            if first_runs is not None:
                first, last = first_runs[first], first_runs[last]
            for run in range(first, last):
                row = WINDOW * found
                windows[row + _OWNER], windows[row + _RELATION] = at, 0
                if relations is not None:
                    windows[row + _RELATION] = relations[run]
                windows[row + _START], offsets[found + 1] = starts[run], starts[run + 1]
                found += 1
        offsets[0] = total = 0
        for window in range(found):
            row = WINDOW * window
            at, start, end = windows[row + _OWNER], windows[row + _START], offsets[window + 1]
            if times is not None:
                end = count_up_to(times, numba.int64(start), end, moments[at])
            first_gap = last_gap = numba.int64(0)
            if at < num_seeds:
                first_gap = count_up_to(gaps, first_gap, num_gaps, start - 0.5)
                last_gap = count_up_to(gaps, first_gap, num_gaps, end - 0.5)
            degree = end - start - (last_gap - first_gap)
            windows[row + _DEGREE], windows[row + _FIRST_GAP] = degree, first_gap
            windows[row + _NUM_GAPS] = last_gap - first_gap
            total += min(degree, fanout)
            offsets[window + 1] = total

    return body


@Kernel
def draw_edges() -> Body:
    """Fills each window's share of `places` in the rows, of their `sources`, and of `targets`."""

    def body(
        task: int,
        key: int,
        takes_latest: int,
        nodes: Pointer,
        windows: Pointer,
        count: int,
        neighbours: Pointer,
        gaps: Pointer,
        weights: Pointer,
        arrivals: Pointer,
        offsets: Pointer,
        places: Pointer,
        sources: Pointer,
        targets: Pointer,
    ) -> None:
        first, last = task * TASK_WINDOWS, min((task + 1) * TASK_WINDOWS, count)
        for window in range(first, last):
            row, out = WINDOW * window, offsets[window]
            at, wanted = windows[row + _OWNER], offsets[window + 1] - out
            start, degree = windows[row + _START], numba.int64(windows[row + _DEGREE])
            first_gap = numba.int64(windows[row + _FIRST_GAP])
            num_gaps = numba.int64(windows[row + _NUM_GAPS])
            stream = _mixed(uint64(key ^ nodes[at] ^ numba.int64(windows[row + _RELATION]) << 32))
            skipped = degree - wanted if takes_latest else 0
            for slot in range(wanted):
                targets[out + slot], places[out + slot] = at, start + skipped + slot
            if 0 < wanted < degree and not takes_latest:
                if weights is not None:
                    row_gaps = gaps, first_gap, num_gaps
                    _race(stream, start, degree, wanted, weights, row_gaps, arrivals, places, out)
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


@helper
def _slot(
    node: int, owner: int, nodes: Pointer, groups: Pointer, tables: Pointer, numbers: Pointer
) -> int:
    """Where `numbers` holds `node`; with `groups`, its copy in the group of the node at `owner`."""
    if groups is None:
        return node
    start, end = tables[groups[owner]], tables[groups[owner] + 1]
    slot = start + (numba.int64(uint64(node) * uint64(_STRIDE) >> uint64(34)) * (end - start) >> 30)
    while numbers[slot] and nodes[numbers[slot] - 1] != node:
        slot = slot + 1 if slot + 1 < end else start
    return slot


@Kernel
def number_sources() -> Body:
    """Replaces `sources` by their places in `nodes`, which grows from `count` to `total[0]`.

    The first `count` nodes are the targets, which may repeat. `numbers` has a zero for each node
    of the graph, before and after. With `groups`, which grow too, each group has its own copy of
    a node, and an empty hash table in `numbers`, from its own of `tables` to the next.
    """

    def body(
        task: int,
        sources: Pointer,
        targets: Pointer,
        num_edges: int,
        nodes: Pointer,
        groups: Pointer,
        count: int,
        numbers: Pointer,
        tables: Pointer,
        total: Pointer,
    ) -> None:
        num_targets, has_repeats = count, False
        for at in range(count):
            slot = _slot(nodes[at], at, nodes, groups, tables, numbers)
            has_repeats |= numbers[slot] != 0
            numbers[slot] = at + 1
        for edge in range(num_edges):  # with no branch, since half would be guessed wrong
            source, target = numba.int64(sources[edge]), numba.int64(targets[edge])
            slot = _slot(source, target, nodes, groups, tables, numbers)
            number = numbers[slot]
            is_new = numba.int64(number == 0)
            nodes[count] = source
            if groups is not None:
                groups[count] = groups[target]
            count += is_new
            number += count & -is_new
            numbers[slot], sources[edge] = number, number - 1
        # Each copy of a repeated target has its own self-loops, or they would not be loops.
        for edge in range(num_edges if has_repeats else 0):
            if sources[edge] < num_targets and nodes[sources[edge]] == nodes[targets[edge]]:
                sources[edge] = targets[edge]
        if groups is None:
            for at in range(count):
                numbers[nodes[at]] = 0
        total[0] = count

    return body
