"""The range of integers that a board handles without allocating."""

MAX_SMALL_INT = (1 << 30) - 1
BILLION = 1_000_000_000  # a counter that can exceed MAX_SMALL_INT is kept as (billions, remainder)
