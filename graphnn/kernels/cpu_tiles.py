"""How CPU kernels cover a row of any width with a few compiled tile sizes."""

from functools import cache

from graphnn.runtime.simd import lanes_within

MAX_PARTS = 9  # accumulators that fit in sixteen vector registers beside the operands
LOOKAHEAD = 16  # the fewest edges between a prefetch and its use


def lookahead(columns: int) -> int:
    """Narrow rows go by quickly, so they must be asked for more edges ahead."""
    return min(max(2048 // columns, LOOKAHEAD), 64)


@cache
def cover(width: int) -> tuple[int, int, int]:
    """`(parts, lanes, span)`: a row is covered in passes of `span` columns, held in one tile."""
    lanes = lanes_within(width)
    vectors = -(-width // lanes)
    passes = -(-vectors // MAX_PARTS)
    parts = -(-vectors // passes)
    return parts, lanes, min(width, parts * lanes)
