"""The image parser, on valid, damaged and arbitrary input."""

import random
import struct
import zlib
from array import array

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motewatch_core import image

arrays = st.lists(st.integers(0, 65535)).map(lambda items: array("H", items))
leaves = st.none() | st.booleans() | st.integers() | st.text() | arrays
keys = st.text().filter(lambda key: key != "array")
trees = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner))
VALID_IMAGE = image.pack(
    {"programs": [{"name": "pump", "entries": array("H", range(9))}], "rate": 0.5}
)


def build_image(text, array_bytes=b"", version=1):
    """Return an image with a valid checksum, as specified in docs/image-format.md."""
    body = b"MWIM" + struct.pack("<HI", version, len(text)) + text + array_bytes
    return body + struct.pack("<I", zlib.crc32(body))


def is_accepted(data):
    try:
        return isinstance(image.unpack(data), dict)
    except image.ImageError:
        return False


@settings(max_examples=30)
@given(st.dictionaries(keys, trees, max_size=4))
def test_pack_and_unpack_round_trip(contents):
    assert image.unpack(image.pack(contents)) == contents


@given(st.binary(), st.binary())
def test_arbitrary_bytes_raise_only_image_error(text, array_bytes):
    assert not is_accepted(text)
    is_accepted(build_image(text, array_bytes))


def test_every_bit_flip_and_truncation_is_detected():
    for offset in range(len(VALID_IMAGE)):
        assert not is_accepted(VALID_IMAGE[:offset])
        for bit in range(8):
            assert not is_accepted(
                VALID_IMAGE[:offset]
                + bytes([VALID_IMAGE[offset] ^ 1 << bit])
                + VALID_IMAGE[offset + 1 :]
            )


def test_error_names_unsupported_version():
    with pytest.raises(image.ImageError, match="version 2"):
        image.unpack(build_image(b"{}", version=2))


MALFORMED = [
    b"[]",
    b"7",
    b"[" * 5000 + b"]" * 5000,
    b'{"array":["H",0,2]}',
    b'{"a":{"array":["H",0,3]}}',
    b'{"a":{"array":["H",0,40]}}',
    b'{"a":{"array":["H",-9,1]}}',
    b'{"a":{"array":["O",0,8]}}',
    b'{"a":{"array":7}}',
]


@pytest.mark.parametrize("text", MALFORMED, ids=range(len(MALFORMED)))
def test_malformed_contents_with_valid_checksum_are_rejected(text):
    assert not is_accepted(build_image(text, bytes(8)))


def test_mutated_images_raise_only_image_error_on_micropython(interpreter):
    rng = random.Random(0)
    length = struct.unpack_from("<I", VALID_IMAGE, 6)[0]
    invalid_images = [rng.randbytes(rng.randrange(40)) for _ in range(300)]
    invalid_images += [build_image(text, bytes(8)) for text in MALFORMED]
    mutated_images = []
    for _ in range(2000):
        text = bytearray(VALID_IMAGE[10 : 10 + length])
        for _ in range(rng.randint(1, 3)):
            text[rng.randrange(length)] = rng.choice([*b'{}[]",:-09HBO\\', rng.randrange(256)])
        mutated_images.append(build_image(bytes(text), VALID_IMAGE[10 + length : -4]))
    script = """
import binascii, json
from motewatch_core import image
for line in open("images.txt"):
    try:
        print(int(type(image.unpack(binascii.unhexlify(line.strip()))) is dict), end="")
    except image.ImageError:
        print(0, end="")
print()
"""
    images = [VALID_IMAGE, *invalid_images, *mutated_images]
    output = interpreter.run(script, {"images.txt": "\n".join(data.hex() for data in images)})
    assert output.startswith("1" + "0" * len(invalid_images))
    assert len(output.strip()) == len(images)
