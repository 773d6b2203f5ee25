"""The loops that copy member graphs into a new batch, on the CPU."""

from graphnn.runtime.jit import Body, Kernel, Pointer


@Kernel
def renumber() -> Body:
    """Lists the `edges` of the members `ids`, and each of their nodes with its new owner."""

    def body(
        task: int, ids: Pointer, count: int, node_starts: Pointer, edge_starts: Pointer,
        old: Pointer, num_old: int, edges: Pointer, num_edges: int, owners: Pointer, num_nodes: int,
    ) -> None:  # fmt: skip
        node = edge = 0
        for owner in range(count):
            member = ids[owner]
            shift = node - node_starts[member]
            for position in range(edge_starts[member], edge_starts[member + 1]):
                edges[edge] = old[position] + shift
                edges[num_edges + edge] = old[num_old + position] + shift
                edge += 1
            for _ in range(node_starts[member], node_starts[member + 1]):
                owners[node], owners[num_nodes + node] = node, owner
                node += 1

    return body


@Kernel
def copy_ranges() -> Body:
    """Joins the rows `starts[g]:starts[g + 1]` of `source`, for each `g` in `ids`."""

    def body(
        task: int, tasks: int, ids: Pointer, count: int, starts: Pointer, width: int,
        source: Pointer, out: Pointer,
    ) -> None:  # fmt: skip
        done = 0
        for owner in range(count * (task + 1) // tasks):
            first = starts[ids[owner]] * width
            size = starts[ids[owner] + 1] * width - first
            if owner >= count * task // tasks:
                for at in range(size):
                    out[done + at] = source[first + at]
            done += size

    return body
