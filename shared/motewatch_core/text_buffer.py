"""Write text into a bytearray without allocating. Each function returns the offset after it."""


def put_slice(buffer: bytearray, offset: int, text: bytes, start: int, stop: int) -> int:
    """Copy text[start:stop] to buffer[offset:]."""
    while start < stop:
        buffer[offset] = text[start]
        offset += 1
        start += 1
    return offset


def put_text(buffer: bytearray, offset: int, text: bytes) -> int:
    """Copy `text` to buffer[offset:]."""
    return put_slice(buffer, offset, text, 0, len(text))


def put_number(buffer: bytearray, offset: int, number: int, width: int = 1) -> int:
    """Write a non-negative integer in decimal, padded with zeros to `width` digits."""
    digit_count = 1
    quotient = number
    while quotient >= 10 or digit_count < width:
        quotient //= 10
        digit_count += 1
    stop = offset + digit_count
    while digit_count:
        digit_count -= 1
        buffer[offset + digit_count] = 48 + number % 10
        number //= 10
    return stop


def put_count(buffer: bytearray, offset: int, billions: int, remainder: int) -> int:
    """Write billions * BILLION + remainder in decimal."""
    if billions:
        return put_number(buffer, put_number(buffer, offset, billions), remainder, 9)
    return put_number(buffer, offset, remainder)
