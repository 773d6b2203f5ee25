"""A stable sort of edges in linear time, on the CPU."""

from graphnn.runtime.jit import Body, Kernel, Pointer


@Kernel
def counting_sort() -> Body:
    def body(
        task: int,
        rows: Pointer,
        neighbours: Pointer,
        num_edges: int,
        num_rows: int,
        offsets: Pointer,
        sorted_neighbours: Pointer,
        sorted_edges: Pointer,
    ) -> None:
        # Counts sit two places up, so that filling row r moves offsets[r + 1] to its end.
        for edge in range(num_edges):
            offsets[rows[edge] + 2] += 1
        for row in range(num_rows):
            offsets[row + 2] += offsets[row + 1]
        for edge in range(num_edges):
            cursor = rows[edge] + 1
            position = offsets[cursor]
            offsets[cursor] = position + 1
            sorted_neighbours[position] = neighbours[edge]
            sorted_edges[position] = edge

    return body
