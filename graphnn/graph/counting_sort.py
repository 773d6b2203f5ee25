"""A stable sort of edges in linear time, on the CPU."""

from graphnn.runtime.jit import Body, Kernel, Pointer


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
            if edge < num_edges:
                row, other = edges[rows + edge], edges[others + edge]
                if drops_loops and row == other:
                    continue
            else:
                row = other = edge - num_edges
            position = offsets[row + 1]
            offsets[row + 1] = position + 1
            neighbours[position], ids[position] = other, count
            count += 1

    return body
