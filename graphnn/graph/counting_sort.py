"""A stable sort of edges in linear time, on the CPU."""

import numba

from graphnn.runtime.jit import Body, Kernel, Pointer


@numba.njit(inline="always")
def _ends(edges: Pointer, num_edges: int, by: int, edge: int) -> tuple[int, int]:
    """An edge's row and its neighbour. Past the last edge come the new self-loops."""
    row = other = edge - num_edges
    if edge < num_edges:
        row, other = edges[by * num_edges + edge], edges[(1 - by) * num_edges + edge]
    return row, other


@Kernel
def counting_sort() -> Body:
    """Groups `edges` [2, E] by row `by`, leaving out and appending self-loops on the way."""

    def body(
        task: int, edges: Pointer, num_edges: int, by: int, num_rows: int,
        drops_loops: int, new_loops: int, offsets: Pointer, neighbours: Pointer, ids: Pointer,
    ) -> None:  # fmt: skip
        rows, others = by * num_edges, (1 - by) * num_edges
        # Counts sit two places up, so that filling row r moves offsets[r + 1] to its end.
        offsets[0] = offsets[1] = 0
        for row in range(num_rows):
            offsets[row + 2] = row < new_loops
        for edge in range(num_edges):
            row = edges[rows + edge]
            if not (drops_loops and row == edges[others + edge]):
                offsets[row + 2] += 1
        for row in range(num_rows):
            offsets[row + 2] += offsets[row + 1]
        count = 0
        for edge in range(num_edges + new_loops):
            row, other = _ends(edges, num_edges, by, edge)
            if drops_loops and row == other and edge < num_edges:
                continue
            position = offsets[row + 1]
            offsets[row + 1] = position + 1
            neighbours[position], ids[position] = other, count
            count += 1

    return body


@Kernel
def deal_edges() -> Body:
    """The first half of the same sort for many edges, which would miss the cache at every one.

    A task deals `chunk` edges into bins of 2 ** `shift` rows, as (row, neighbour, id) at its own
    `cursors` [tasks, bins]. Without `dealt` it only counts.
    """

    def body(
        task: int, edges: Pointer, num_edges: int, by: int, drops_loops: int, new_loops: int,
        chunk: int, shift: int, bins: int, cursors: Pointer, first_ids: Pointer, dealt: Pointer,
    ) -> None:  # fmt: skip
        count = first_ids[task]
        for edge in range(task * chunk, min((task + 1) * chunk, num_edges + new_loops)):
            row, other = _ends(edges, num_edges, by, edge)
            if drops_loops and row == other and edge < num_edges:
                continue
            cursor = task * bins + (row >> shift)
            at = 3 * cursors[cursor]
            cursors[cursor] += 1
            if dealt is not None:
                dealt[at], dealt[at + 1], dealt[at + 2] = row, other, count
                count += 1

    return body


@Kernel
def sort_bins() -> Body:
    """The second half: a task sorts the edges `starts[task]:starts[task + 1]` of one bin."""

    def body(
        task: int, dealt: Pointer, starts: Pointer, shift: int, num_rows: int,
        offsets: Pointer, neighbours: Pointer, ids: Pointer,
    ) -> None:  # fmt: skip
        first, last, total = task << shift, min((task + 1) << shift, num_rows), starts[task]
        for row in range(first, last):
            offsets[row + 1] = 0
        for at in range(starts[task], starts[task + 1]):
            offsets[dealt[3 * at] + 1] += 1
        for row in range(first, last):
            offsets[row + 1], total = total, total + offsets[row + 1]
        for at in range(starts[task], starts[task + 1]):
            position = offsets[dealt[3 * at] + 1]
            offsets[dealt[3 * at] + 1] = position + 1
            neighbours[position], ids[position] = dealt[3 * at + 1], dealt[3 * at + 2]

    return body
