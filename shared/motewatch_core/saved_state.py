"""A detector's state as bytes.

    identity u32 | tokens | CRC-32 of all before it u32

The state is the numbers in the attributes that `STATE_FIELDS` names, in order. An attribute may
hold a number, None, an array, a list, or an object with its own `STATE_FIELDS`. The identity is a
CRC-32 of the design's hash and of those names. A token is an unsigned LEB128 integer: 4 |x| for
x > 0; 4 |x| + 2 for x < 0; 2 n + 1 for a run of n zeros; or 1, followed by a double.
"""

import struct
from array import array
from binascii import crc32

from motewatch_core.algorithm import DecisionAlgorithm
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from motewatch_core.detector import Detector

_FLOAT_TOKEN = const(1)


def encode_state(detector: "Detector") -> bytes:
    """Return the state of `detector`."""
    numbers, identity = _list_numbers(detector)
    data = bytearray(struct.pack("<I", identity))
    index = 0
    while index < len(numbers):
        number, start = numbers[index], index
        index += 1
        if isinstance(number, float):
            data.extend(struct.pack("<Bd", _FLOAT_TOKEN, number))
            continue
        while not number and index < len(numbers) and _is_integer_zero(numbers[index]):
            index += 1
        token = 4 * abs(number) + 2 * (number < 0) if number else 2 * (index - start) + 1
        while token > 127:
            data.append(token & 127 | 128)
            token >>= 7
        data.append(token)
    return bytes(data) + struct.pack("<I", crc32(data))


def decode_state(detector: "Detector", data: bytes) -> None:
    """Set the state of `detector`, or raise ValueError and leave it unchanged."""
    data = bytes(memoryview(data))
    end = len(data) - 4
    if end < 4 or data[end:] != struct.pack("<I", crc32(data[:end])):
        raise ValueError("the state (%d bytes) is damaged: its CRC-32 does not match" % len(data))
    current_numbers, identity = _list_numbers(detector)
    numbers: list[float] = []
    is_same_design = data[:4] == struct.pack("<I", identity)
    index, token, shift = 4, 0, 0
    while is_same_design and index < end:
        token |= (data[index] & 127) << shift
        shift += 7
        index += 1
        if data[index - 1] < 128:
            if token == _FLOAT_TOKEN:
                numbers.append(struct.unpack_from("<d", data, index)[0])
                index += 8
            elif token & 1:
                numbers += [0] * (token >> 1)
            else:
                numbers.append(-(token >> 2) if token & 2 else token >> 2)
            token = shift = 0
    if len(numbers) != len(current_numbers):
        raise ValueError(
            "the state is not from design %s, or is from another version of motewatch_core"
            % detector.hash
        )
    numbers.reverse()
    _map_numbers(detector, lambda _: numbers.pop(), [])


def _is_integer_zero(number: float) -> bool:
    return not (number or isinstance(number, float))


def _list_numbers(detector: "Detector") -> "tuple[list[Any], int]":
    """Return the numbers of the state, and its identity."""
    numbers: list[float] = []
    names = [detector.hash]
    _map_numbers(detector, lambda number: numbers.append(number) or number, names)  # type: ignore[func-returns-value]
    return numbers, crc32(" ".join(names).encode())


def _map_numbers(node: "Any", convert: "Callable[[Any], Any]", names: "list[str]") -> "Any":
    """Replace each number under `node` by `convert(number)`, and add the fields to `names`."""
    if isinstance(node, bool):
        return bool(convert(int(node)))
    if isinstance(node, (int, float)):
        return convert(node)
    if isinstance(node, (list, array)):
        for index in range(len(node)):
            node[index] = _map_numbers(node[index], convert, names)
    elif node is not None:
        fields = node.STATE_FIELDS
        if isinstance(node, DecisionAlgorithm):
            fields += ("outcome", "metric_value", "is_alarm_active")
        for name in fields:
            names.append(name)
            setattr(node, name, _map_numbers(getattr(node, name), convert, names))
    return node
