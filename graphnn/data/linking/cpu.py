"""Counts the short paths between a source and each of its candidates, on the CPU.

Each node's links lie in a row, oldest first. A source marks the nodes within two steps of it, and
each candidate reads its own marks and those of its neighbours.
"""

import math

import numba

from graphnn.graph.sampling.cpu import count_up_to
from graphnn.runtime.jit import Body, Kernel, Pointer, helper

MARKS, COUNTS = 8, 12
_PATHS, _BY_LOG, _BY_ROOT, _BY_DEGREE, _SENT, _RECEIVED, _LAST_SENT, _LAST_RECEIVED = range(MARKS)
_LONG_PATHS, _LONG_BY_ROOT, _LONG_BY_DEGREE, _LIKENESS = range(MARKS, COUNTS)
_DIRECT_LINKS = 2048  # the latest of a source, among which a candidate is looked for


@helper
def _end(node: int, starts: Pointer, times: Pointer, moment: float) -> int:
    """Of the links that `node` has at that moment."""
    if times is None:
        return numba.int64(starts[node + 1])
    return count_up_to(times, numba.int64(starts[node]), numba.int64(starts[node + 1]), moment)


@helper
def _mark(
    source: int,
    moment: float,
    starts: Pointer,
    others: Pointer,
    times: Pointer,
    is_sent: Pointer,
    limit: int,
    marks: Pointer,
    first: int,
) -> None:
    end = _end(source, starts, times, moment)
    for link in range(max(starts[source], end - _DIRECT_LINKS), end):
        row = first + MARKS * others[link] + (1 - is_sent[link])
        marks[row + _SENT] += 1
        marks[row + _LAST_SENT] = end - link
    for link in range(max(starts[source], end - limit), end):
        middle = numba.int64(others[link])
        last = _end(middle, starts, times, moment)
        degree = last - starts[middle]
        by_log, by_root = 1 / math.log(1 + degree), 1 / math.sqrt(degree)
        for onward in range(max(starts[middle], last - limit), last):
            row = first + MARKS * others[onward]
            marks[row + _PATHS] += 1
            marks[row + _BY_LOG] += by_log
            marks[row + _BY_ROOT] += by_root
            marks[row + _BY_DEGREE] += by_root * by_root


@helper
def _clear(
    source: int,
    moment: float,
    starts: Pointer,
    others: Pointer,
    times: Pointer,
    limit: int,
    marks: Pointer,
    first: int,
) -> None:
    end = _end(source, starts, times, moment)
    for link in range(max(starts[source], end - _DIRECT_LINKS), end):
        for mark in range(_SENT, MARKS):
            marks[first + MARKS * others[link] + mark] = 0
    for link in range(max(starts[source], end - limit), end):
        middle = numba.int64(others[link])
        last = _end(middle, starts, times, moment)
        for onward in range(max(starts[middle], last - limit), last):
            for mark in range(_SENT):
                marks[first + MARKS * others[onward] + mark] = 0


@Kernel
def count_paths() -> Body:
    """Fills `counts` [sources, each, COUNTS], and the `ends` [sources, 1 + each] of their links.

    Paths follow a node's latest `limit` links. A task has `num_nodes` rows of `marks`, which are
    zero before and after.
    """

    def body(
        task: int,
        num_tasks: int,
        sources: Pointer,
        moments: Pointer,
        count: int,
        candidates: Pointer,
        each: int,
        starts: Pointer,
        others: Pointer,
        times: Pointer,
        is_sent: Pointer,
        limit: int,
        marks: Pointer,
        num_nodes: int,
        counts: Pointer,
        ends: Pointer,
    ) -> None:
        first = task * num_nodes * MARKS
        for at in range(task * count // num_tasks, (task + 1) * count // num_tasks):
            source, moment = sources[at], moments[at]
            _mark(source, moment, starts, others, times, is_sent, limit, marks, first)
            ends[at * (1 + each)] = _end(source, starts, times, moment)
            for pair in range(at * each, (at + 1) * each):
                target, out = candidates[pair], COUNTS * pair
                ends[pair + at + 1] = end = _end(target, starts, times, moment)
                paths = by_root = by_degree = likeness = 0.0
                for link in range(max(starts[target], end - limit), end):
                    middle = numba.int64(others[link])
                    row = first + MARKS * middle
                    if marks[row + _PATHS] > 0 and middle != source:
                        share = 1 / (_end(middle, starts, times, moment) - starts[middle])
                        paths += marks[row + _PATHS]
                        by_root += marks[row + _BY_ROOT] * math.sqrt(share)
                        by_degree += marks[row + _BY_DEGREE] * share
                        likeness += (marks[row + _BY_LOG] ** 2 * share) ** 2
                for mark in range(MARKS):
                    counts[out + mark] = marks[first + MARKS * target + mark]
                counts[out + _LONG_PATHS], counts[out + _LONG_BY_ROOT] = paths, by_root
                counts[out + _LONG_BY_DEGREE], counts[out + _LIKENESS] = by_degree, likeness
            _clear(source, moment, starts, others, times, limit, marks, first)

    return body
