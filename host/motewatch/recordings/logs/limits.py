"""Limits on the size and nesting of a log."""

from motewatch.common.errors import InputError

MAX_BYTES = 2 * 2**30  # of a file, and of its contents after decompression
MAX_ROWS = 50_000_000
MAX_COLUMNS = 4096
MAX_CELLS = 2**28  # 2 GiB of float64
MAX_SERIES = 1000
MAX_DEPTH = 32


def check_byte_count(byte_count: int) -> None:
    """Raise InputError if `byte_count` exceeds MAX_BYTES."""
    if byte_count > MAX_BYTES:
        raise InputError(
            f"its uncompressed size is larger than the limit of {MAX_BYTES >> 30} GiB: split it"
        )


def check_shape(row_count: int, column_count: int = 1, max_cells: int = MAX_CELLS) -> None:
    """Raise InputError if a table of this shape exceeds a limit."""
    for name, count, limit in (
        ("rows", row_count, MAX_ROWS),
        ("columns", column_count, MAX_COLUMNS),
        ("cells", row_count * column_count, max_cells),
    ):
        if count > limit:
            raise InputError(f"it has {count:,} {name}, and the limit is {limit:,}: split it")


def check_depth(depth: int) -> None:
    """Raise InputError if the nesting `depth` exceeds MAX_DEPTH."""
    if depth > MAX_DEPTH:
        raise InputError(f"its nesting is deeper than the limit of {MAX_DEPTH} levels")
