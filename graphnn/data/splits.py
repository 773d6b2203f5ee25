"""Ways to share rows out between training, validation and test."""

from collections.abc import Hashable, Sequence

import numpy
import torch
from torch import Tensor

Fractions = tuple[float, float, float]
Split = tuple[Tensor, Tensor, Tensor]
"""The row numbers for training, validation and test, each in rising order."""

FRACTIONS: Fractions = (0.8, 0.1, 0.1)


class TooFewRowsError(ValueError):
    """A part would be empty."""


def random_split(
    rows: int, fractions: Fractions = FRACTIONS, seed: int = 0, classes: Tensor | None = None
) -> Split:
    """Split `rows` rows at random. With `classes` [rows], each keeps its share in every part."""
    train, val, _ = _sizes(rows, fractions)
    generator = numpy.random.default_rng(seed)
    order = generator.permutation(rows)
    if classes is not None:
        # Spread each class evenly over [0, 1), from 0, so that even a lone row is trained on.
        labels = classes.numpy(force=True)[order]
        place = numpy.empty(rows)
        by_class = labels.argsort(kind="stable")
        _, starts, counts = numpy.unique(labels[by_class], return_index=True, return_counts=True)
        rank = numpy.arange(rows) - starts.repeat(counts)
        place[by_class] = (rank + generator.random(rows) * (rank > 0)) / counts.repeat(counts)
        order = order[place.argsort(kind="stable")]
    return _as_split(*numpy.split(order, [train, train + val]))


def group_split(
    groups: Sequence[Hashable], fractions: Fractions = FRACTIONS, seed: int = 0
) -> Split:
    """Split at random, keeping the rows of each group in one part.

    Groups that would fill over half of a held-out part are trained on (Yang et al., 2019).
    """
    sizes = _sizes(len(groups), fractions)
    members: dict[Hashable, list[int]] = {}
    for row, group in enumerate(groups):
        members.setdefault(group, []).append(row)
    sets = list(members.values())
    largest = max(min((size for size in sizes[1:] if size), default=0) / 2, 1)
    parts: tuple[list[int], ...] = ([], [], [])
    for position in numpy.random.default_rng(seed).permutation(len(sets)):
        rows = sets[position]
        fits = (at for at in (2, 1) if len(parts[at]) + len(rows) <= sizes[at])
        parts[next(fits, 0) if len(rows) <= largest else 0].extend(rows)
    if any(size and not part for size, part in zip(sizes, parts, strict=True)):
        raise TooFewRowsError(
            f"{len(groups)} rows in {len(sets)} groups leave a part empty; use a random split"
        )
    return _as_split(*parts)


def whole_group_split(
    groups: numpy.ndarray, fractions: Fractions = FRACTIONS, seed: int = 0
) -> Split:
    """The same for groups that may be few and large, so that the shares are only met roughly."""
    sizes = _sizes(len(groups), fractions)
    _, numbers, counts = numpy.unique(groups, return_inverse=True, return_counts=True)
    if len(counts) < sum(size > 0 for size in sizes):
        raise TooFewRowsError(f"{len(counts)} group(s) are too few to give each part one")
    order, parts = numpy.random.default_rng(seed).permutation(len(counts)), numpy.zeros_like(counts)
    order = order[order != counts.argmax()]  # the largest is trained on
    for part in (2, 1):
        free, room = order[parts[order] == 0], sizes[part]
        for group in free[: len(free) - (part == 2 and sizes[1] > 0)]:
            if counts[group] < 2 * room:  # it brings the part nearer to its size
                parts[group], room = part, room - counts[group]
        if room == sizes[part] > 0:
            parts[free[counts[free].argmin()]] = part
    return _as_split(*(numpy.flatnonzero(parts[numbers] == part) for part in range(3)))


def time_split(times: numpy.ndarray, fractions: Fractions = FRACTIONS) -> Split:
    """The oldest rows for training, and the newest for the test. Equal times stay in one part."""
    sizes = _sizes(len(times), fractions)
    moments, counts = numpy.unique(times, return_counts=True)
    middles = counts.cumsum() - counts / 2
    val, test = middles.searchsorted(numpy.cumsum(sizes[:2]), side="right")
    # Labels often have only a few different times, and each part needs one.
    test = min(test, len(moments) - (sizes[2] > 0))
    val = max(min(val, test - (sizes[1] > 0)), sizes[0] > 0)
    test = max(test, val + (sizes[1] > 0))
    parts = numpy.digitize(moments.searchsorted(times), [val, test])
    rows = [numpy.flatnonzero(parts == part) for part in range(3)]
    if any(size and not len(part) for size, part in zip(sizes, rows, strict=True)):
        raise TooFewRowsError(
            f"{len(times)} rows at {len(moments)} different times leave a part empty"
        )
    return _as_split(*rows)


def _sizes(rows: int, fractions: Fractions) -> tuple[int, int, int]:
    if len(fractions) != 3 or min(fractions) < 0 or abs(sum(fractions) - 1) > 1e-6:
        raise ValueError(f"fractions must be three shares that add up to 1, not {fractions}")
    val, test = (max(round(rows * share), share > 0) for share in fractions[1:])
    if rows - val - test < (fractions[0] > 0):
        raise TooFewRowsError(f"{rows} rows are too few to split into {fractions}")
    return rows - val - test, val, test


def _as_split(*parts: Sequence[int] | numpy.ndarray) -> Split:
    train, val, test = (torch.as_tensor(p, dtype=torch.int64).sort().values for p in parts)
    return train, val, test
