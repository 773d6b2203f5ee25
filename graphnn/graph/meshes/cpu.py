"""The loops that find triangles, on the CPU. A triangle is seen along a normal, and so is flat."""

import math

import numba

from graphnn.runtime.jit import Body, Kernel, Pointer, helper

TASK_POINTS = 1024
_MOST_STEPS = 2000
_INSIDE = -1e-9

Vector = tuple[float, float, float]


@helper
def _row(values: Pointer, at: int) -> Vector:
    return values[3 * at], values[3 * at + 1], values[3 * at + 2]


@helper
def _minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def _area(a: Vector, b: Vector, normal: Vector) -> float:
    """Twice that between `a` and `b`, positive if they turn to the left."""
    cross = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
    return _dot(cross, normal)


@helper
def _seen(points: Pointer, site: int, origin: Vector, normal: Vector) -> Vector:
    """From `origin` to the site, across the normal."""
    way = _minus(_row(points, site), origin)
    height = _dot(way, normal)
    return _minus(way, (height * normal[0], height * normal[1], height * normal[2]))


@helper
def _beyond(
    a: int, b: int, c: int, normal: Vector, points: Pointer, starts: Pointer, pairs: Pointer
) -> int:
    """The third corner of a triangle on the other side of the edge (b, c) from `a`, or -1."""
    origin = _row(points, b)
    edge = _minus(_row(points, c), origin)
    side = _area(edge, _minus(_row(points, a), origin), normal)
    for at in range(starts[b], starts[b + 1]):
        first, second = numba.int64(pairs[2 * at]), numba.int64(pairs[2 * at + 1])
        if first == c or second == c:
            other = first + second - c
            if other != a and side * _area(edge, _minus(_row(points, other), origin), normal) < 0:
                return other
    return -1


@helper
def _walk(
    query: Vector, normal: Vector, a: int, points: Pointer, starts: Pointer, pairs: Pointer
) -> tuple[tuple[int, int, int], Vector]:
    """The last triangle's corners and their shares, the least first. It is below 0 for a miss."""
    corners = a, numba.int64(pairs[2 * starts[a]]), numba.int64(pairs[2 * starts[a] + 1])
    for _ in range(_MOST_STEPS):
        corners, shares = _least_first(query, normal, corners, points)
        if shares[0] >= _INSIDE:
            return corners, shares
        other = _beyond(corners[0], corners[1], corners[2], normal, points, starts, pairs)
        if other < 0:
            break
        corners = other, corners[1], corners[2]
    return corners, (-1.0, 1.0, 1.0)


@helper
def _least_first(
    query: Vector, normal: Vector, corners: tuple[int, int, int], points: Pointer
) -> tuple[tuple[int, int, int], Vector]:
    a, b, c = corners
    u = _minus(_row(points, a), query)
    v, w = _minus(_row(points, b), query), _minus(_row(points, c), query)
    x, y, z = _area(v, w, normal), _area(w, u, normal), _area(u, v, normal)
    total = x + y + z
    x, y, z = x / total, y / total, z / total
    if y < x and y <= z:
        return (b, c, a), (y, z, x)
    if z < x:
        return (c, a, b), (z, x, y)
    return (a, b, c), (x, y, z)


@Kernel
def locate() -> Body:
    """Walks from each anchor to the triangle around its query, for `sites` and `weights` [Q, 3].

    `pairs[starts[i]:starts[i + 1]]` are the other corners of each triangle at site i. A walk that
    meets the boundary takes the nearest point of that edge, and `misses` has the distance to it.
    """

    def body(
        task: int,
        queries: Pointer,
        normals: Pointer,
        anchors: Pointer,
        count: int,
        points: Pointer,
        starts: Pointer,
        pairs: Pointer,
        sites: Pointer,
        weights: Pointer,
        misses: Pointer,
    ) -> None:
        for at in range(task * TASK_POINTS, min((task + 1) * TASK_POINTS, count)):
            query, normal, a = _row(queries, at), _row(normals, at), numba.int64(anchors[at])
            corners, shares = (a, a, a), (-1.0, 1.0, 1.0)
            if starts[a] < starts[a + 1]:
                corners, shares = _walk(query, normal, a, points, starts, pairs)
            misses[at] = 0.0
            if not shares[0] >= _INSIDE:
                v = _seen(points, corners[1], query, normal)
                edge = _minus(v, _seen(points, corners[2], query, normal))
                along = min(max(_dot(v, edge) / (_dot(edge, edge) + 1e-300), 0.0), 1.0)
                gap = _minus(v, (along * edge[0], along * edge[1], along * edge[2]))
                shares, misses[at] = (0.0, 1 - along, along), math.sqrt(_dot(gap, gap))
            for corner in range(3):
                sites[3 * at + corner], weights[3 * at + corner] = corners[corner], shares[corner]

    return body


@Kernel
def fans() -> Body:
    """For each of a site's `near` [N, K] ones, the third corner of their left Delaunay triangle.

    That is the one which sees their edge at the widest angle. `thirds` has -1 where there is no
    such corner, or where the two are no neighbours in the site's tangent plane.
    """

    def body(
        task: int,
        points: Pointer,
        normals: Pointer,
        near: Pointer,
        count: int,
        width: int,
        thirds: Pointer,
    ) -> None:
        for site in range(task * TASK_POINTS, min((task + 1) * TASK_POINTS, count)):
            origin, normal, row = _row(points, site), _row(normals, site), site * width
            for second in range(row, row + width):
                edge = _seen(points, near[second], origin, normal)
                left, right, best = math.inf, math.inf, numba.int64(-1)  # cotangents of angles
                for third in range(row, row + width):
                    way = _seen(points, near[third], origin, normal)
                    area = _area(edge, way, normal)
                    if abs(area) <= 1e-9 * _dot(edge, edge):
                        is_between = 0 < _dot(way, edge) < 0.999 * _dot(edge, edge)
                        right = -math.inf if is_between else right
                        continue
                    cotangent = _dot(way, _minus(way, edge)) / abs(area)
                    if area < 0:
                        right = min(right, cotangent)
                    elif cotangent < left:
                        left, best = cotangent, numba.int64(near[third])
                thirds[second] = best if left + right >= -1e-9 else -1

    return body
