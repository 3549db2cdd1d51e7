"""Byte strings that survive deep sleep: in RTC memory, or in files where they do not fit.

    for each section: length u16, then its bytes | CRC-32 of all before it u32

A length of 0 stands for the file `sleep_INDEX.bin`.
"""

import struct
from binascii import crc32

import machine
from micropython import const

_RTC_MEMORY_BYTES = const(2048)


class SleepMemory:
    """A file is written only when its section has changed, which limits the wear of the flash."""

    def __init__(self, directory: str) -> None:
        self.path_format = directory + "/sleep_%d.bin"
        self.file_contents: dict[int, bytes] = {}

    def load_sections(self) -> "list[bytes]":
        """Return the saved sections, or an empty list if they are absent or damaged."""
        data = machine.RTC().memory() or b""
        end = len(data) - 4
        if end < 0 or data[end:] != struct.pack("<I", crc32(data[:end])):
            return []
        sections: list[bytes] = []
        offset = 0
        while offset < end:
            length = struct.unpack_from("<H", data, offset)[0]
            offset += 2 + length
            section = data[offset - length : offset]
            if not length:
                try:
                    with open(self.path_format % len(sections), "rb") as file:
                        self.file_contents[len(sections)] = section = file.read()
                except OSError:
                    return []
            sections.append(section)
        return sections

    def save_sections(self, sections: "list[bytes]") -> None:
        """Save non-empty `sections`. The earlier ones have priority for RTC memory."""
        free_bytes = _RTC_MEMORY_BYTES - 4 - 2 * len(sections)
        data = b""
        for index, section in enumerate(sections):
            if len(section) <= free_bytes:
                free_bytes -= len(section)
                data += struct.pack("<H", len(section)) + section
                continue
            data += b"\0\0"
            if self.file_contents.get(index) != section:
                self.file_contents.pop(index, None)
                with open(self.path_format % index, "wb") as file:
                    file.write(section)
                self.file_contents[index] = section
        machine.RTC().memory(data + struct.pack("<I", crc32(data)))
