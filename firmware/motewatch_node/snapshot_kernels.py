"""The inner loops of `snapshots`. Callers check the bounds."""

from array import array

from motewatch_core.viper import micropython, ptr8, ptr16


@micropython.viper
def copy_codes(start: int, offset: int, stop: int, source: ptr16, target: ptr16) -> int:
    """Copy source[start:stop] to target[offset:], and return the offset after it."""
    while start < stop:
        target[offset + 0] = source[start + 0]
        start += 1
        offset += 1
    return offset


@micropython.viper
def put_hex(start: int, offset: int, stop: int, codes: ptr16, line: ptr8) -> int:
    """Write codes[start:stop] to line[offset:] in 4 digits each, and return the offset after it."""
    while start < stop:
        code = codes[start + 0]
        shift = 12
        while shift > -1:
            digit = code >> shift & 15
            line[offset + 0] = digit + 48 if digit < 10 else digit + 87
            offset += 1
            shift -= 4
        start += 1
    return offset


def check_kernels() -> bool:
    """Return True if each kernel gives a known answer."""
    codes, line = array("H", (0, 0, 0, 0)), bytearray(10)
    copy_codes(1, 1, 3, array("H", (7, 0x09AF, 0xF1E2, 7)), codes)
    return put_hex(1, 1, 3, codes, line) == 9 and line == b"\x0009aff1e2\x00" and not codes[3]
