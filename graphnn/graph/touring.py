"""CPU kernels that find an order of the nodes by community, and move rows into it."""

import numba

from graphnn.runtime.jit import Body, Kernel, Pointer, stack

MOST_READ = 32  # of a node's sources, so that hubs cost and count no more than others
LEG = 8192  # nodes, after which all scores are forgotten
LEVELS = 8  # scores run from 0 to one less
ROOM = LEG * MOST_READ  # for each score's candidates
INSIDE = 3  # a score that shows that the tour has found a community
LONGEST_QUEUE = 2048  # after which the search for one starts again, from the latest node
VOTERS = 9
TASK_ROWS = 4096

_VISITED = 2**31 - 1


@Kernel
def tour() -> Body:
    """Visits next the node that most of the recent ones have as a source; gives each its `turn`.

    `marks` [N] begin as zeros. A mark is a node's score plus the floor of the leg that gave it, so
    raising the floor forgets them all. `candidates` [LEVELS, ROOM] has a list for each score.
    """

    def body(
        task: int,
        offsets: Pointer,
        sources: Pointer,
        num_nodes: int,
        marks: Pointer,
        candidates: Pointer,
        turn: Pointer,
    ) -> None:
        heights = stack(numba.int64, LEVELS)
        for score in range(LEVELS):
            heights[score] = 0
        floor = front = first_unvisited = 0
        for step in range(num_nodes):
            node, score = -1, LEVELS - 1
            while node < 0 and score > 1:
                if heights[score] == 0:
                    score -= 1
                    continue
                heights[score] -= 1
                candidate = candidates[score * ROOM + heights[score]]
                if marks[candidate] != _VISITED:
                    node = candidate

            # Those seen once are a queue: depth first would soon wander out of a community.
            if score >= INSIDE:
                front = heights[1]
            elif heights[1] - front > LONGEST_QUEUE:
                front = heights[1] - 1
            while node < 0 and heights[1] > 0:
                if front < heights[1]:
                    candidate = candidates[ROOM + front]
                    front += 1
                else:  # at a dead end, go back to those that were passed over
                    front = heights[1] = heights[1] - 1
                    candidate = candidates[ROOM + front]
                if marks[candidate] != _VISITED:
                    node = candidate

            while node < 0:
                if marks[first_unvisited] != _VISITED:
                    node = first_unvisited
                first_unvisited += 1
            marks[node], turn[node] = _VISITED, step

            if step % LEG == 0:
                floor, front = floor + LEVELS, 0
                for score in range(LEVELS):
                    heights[score] = 0
            for at in range(offsets[node], min(offsets[node + 1], offsets[node] + MOST_READ)):
                source = sources[at]
                mark = marks[source]
                if mark != _VISITED:
                    score = min(max(mark - floor, 0) + 1, LEVELS - 1)
                    marks[source] = floor + score
                    candidates[score * ROOM + heights[score]] = source
                    heights[score] += 1

    return body


@Kernel
def median_turns() -> Body:
    """The median `turn` of a few of each node's sources, which brings home those left behind."""

    def body(
        task: int,
        offsets: Pointer,
        sources: Pointer,
        num_nodes: int,
        turn: Pointer,
        medians: Pointer,
    ) -> None:
        votes = stack(numba.int32, VOTERS)
        for node in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, num_nodes)):
            first, degree = offsets[node], offsets[node + 1] - offsets[node]
            medians[node] = turn[node]
            if degree == 0:
                continue
            for voter in range(VOTERS):
                votes[voter] = turn[sources[first + voter * degree // VOTERS]]
            for rest in range(VOTERS - 1, VOTERS // 2 - 1, -1):  # a bubble sort has no branches
                for at in range(rest):
                    left, right = votes[at], votes[at + 1]
                    votes[at], votes[at + 1] = min(left, right), max(left, right)
            medians[node] = votes[VOTERS // 2]

    return body


@Kernel
def move_rows() -> Body:
    """Copies each row of `values` to `moved`, where it begins at its own one of `starts` [N]."""

    def body(
        task: int,
        offsets: Pointer,
        values: Pointer,
        num_nodes: int,
        starts: Pointer,
        moved: Pointer,
    ) -> None:
        for node in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, num_nodes)):
            shift = starts[node] - offsets[node]
            for at in range(offsets[node], offsets[node + 1]):
                moved[at + shift] = values[at]

    return body


@Kernel
def take_rows() -> Body:
    """`out[i] = rows[nodes[i]]`, for rows of `width` numbers. torch is slow at narrow ones."""

    def body(
        task: int, rows: Pointer, nodes: Pointer, num_nodes: int, width: int, out: Pointer
    ) -> None:
        for place in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, num_nodes)):
            for at in range(width):
                out[place * width + at] = rows[nodes[place] * width + at]

    return body
