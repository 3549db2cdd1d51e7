"""A baseline in two files, PATH.baseline0 and PATH.baseline1, so no write touches the valid one.

    "MWB1" | design hash, 8 characters | sequence number u32 | baseline u16... | CRC-32 u32

Numbers are little-endian. The valid file with the higher sequence number holds the baseline. This
needs no atomic rename, which FAT lacks.
"""

import os
import struct
from array import array
from binascii import crc32

_MAGIC = b"MWB1"


class BaselineStore:
    """The baseline of the design with that hash. It ignores a damaged file, or another's."""

    def __init__(self, path: str, design_hash: str) -> None:
        self.path = path
        self.header = _MAGIC + design_hash.encode()
        self.sequence = 0  # of the valid file

    def load_baseline(self, length: int) -> "array[int] | None":
        """Return the latest baseline of `length` words, or None if there is none."""
        baseline, start = None, len(self.header)
        size = start + 2 * length + 8
        for slot in range(2):
            try:
                with open("%s.baseline%d" % (self.path, slot), "rb") as file:
                    data = file.read(size + 1)
            except OSError:
                continue
            if len(data) == size and data == _append_crc(self.header + data[start:-4]):
                sequence = struct.unpack_from("<I", data, start)[0]
                if sequence > self.sequence and sequence & 1 == slot:
                    baseline, self.sequence = array("H", data[start + 4 : -4]), sequence
        return baseline

    def save_baseline(self, baseline: "array[int]") -> None:
        """Write `baseline` over the older file. Raises OSError if that fails."""
        sequence = self.sequence + 1
        with open("%s.baseline%d" % (self.path, sequence & 1), "wb") as file:
            file.write(_append_crc(self.header + struct.pack("<I", sequence) + bytes(baseline)))
            file.flush()
            if hasattr(os, "fsync"):  # MicroPython's flush reaches the flash chip
                os.fsync(file.fileno())
        self.sequence = sequence


def _append_crc(data: bytes) -> bytes:
    return data + struct.pack("<I", crc32(data))
