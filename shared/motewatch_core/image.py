"""The board image: the configuration of a node's detectors, with a version and a checksum.

    "MWIM" | version u16 | length of the JSON u32 | JSON | arrays | CRC-32 of all before it u32

Numbers are little-endian. In the JSON, {"array": [typecode, start, stop]} stands for those bytes
of the arrays.
"""

import json
import struct
from array import array
from binascii import crc32

from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

MAGIC = b"MWIM"
VERSION = 1
_HEADER_FORMAT = "<4sHI"
_HEADER_BYTES = const(10)
_CRC_BYTES = const(4)


class ImageError(Exception):
    """The bytes are not an image that this firmware can run."""


def pack(contents: "dict[str, Any]") -> bytes:
    """Return the image of JSON data that may also hold arrays of type "B" or "H"."""
    arrays = bytearray()

    def append_array(values: "array[int]") -> "dict[str, Any]":
        start = len(arrays)
        arrays.extend(values.tobytes())
        return {"array": [values.typecode, start, len(arrays)]}

    dumps: Any = json.dumps  # only the host packs, and only its json takes `default`
    text: bytes = dumps(contents, default=append_array, separators=(",", ":")).encode()
    body = struct.pack(_HEADER_FORMAT, MAGIC, VERSION, len(text)) + text + arrays
    return body + struct.pack("<I", crc32(body))


def unpack(image: bytes) -> "dict[str, Any]":
    """Return the contents of an image. Raise ImageError if it is damaged or of another version."""
    if len(image) < _HEADER_BYTES + _CRC_BYTES or image[:4] != MAGIC:
        raise ImageError("not a motewatch image: the header is missing")
    if crc32(memoryview(image)[:-_CRC_BYTES]) != struct.unpack("<I", image[-_CRC_BYTES:])[0]:
        raise ImageError("the image is damaged: its CRC-32 does not match")
    _, version, length = struct.unpack_from(_HEADER_FORMAT, image)
    if version != VERSION:
        raise ImageError("the image is version %d; this firmware reads %d" % (version, VERSION))
    arrays_offset = _HEADER_BYTES + length
    try:
        contents = _decode_arrays(
            json.loads(image[_HEADER_BYTES:arrays_offset]), image, arrays_offset
        )
    except (ValueError, TypeError, RuntimeError):  # RuntimeError: nested too deeply
        contents = None
    if not isinstance(contents, dict):
        raise ImageError("the image's contents are malformed")
    return contents


def _decode_arrays(node: "Any", image: bytes, arrays_offset: int) -> "Any":
    if isinstance(node, list):
        return [_decode_arrays(item, image, arrays_offset) for item in node]
    if not isinstance(node, dict):
        return node
    if "array" in node:
        typecode, start, stop = node["array"]
        is_in_bounds = 0 <= start <= stop <= len(image) - arrays_offset - _CRC_BYTES
        if not is_in_bounds or (stop - start) % (("B", "H").index(typecode) + 1):
            raise ValueError
        values = array(typecode)
        # MicroPython's `extend` copies a buffer's bytes, as CPython's `frombytes` does.
        append_bytes = getattr(values, "frombytes", values.extend)
        append_bytes(memoryview(image)[arrays_offset + start : arrays_offset + stop])
        return values
    return {key: _decode_arrays(item, image, arrays_offset) for key, item in node.items()}
