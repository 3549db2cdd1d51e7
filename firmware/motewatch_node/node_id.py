"""The board's identity on the wire."""

import os
import sys
from binascii import hexlify

import machine


def load_node_id() -> str:
    """Return `machine.unique_id()` in hexadecimal, with a suffix where that is not unique.

    On chips with an 802.15.4 radio, ESP-IDF gives an 8-byte MAC address and MicroPython keeps the
    first 6: the vendor prefix, two constant bytes and one byte of the serial number. These chips
    get a random suffix, stored in NVS, where it survives a reformatted file system.
    """
    node_id = machine.unique_id()
    chip = sys.implementation._machine.replace("-", "").split()[-1]
    if chip.startswith("ESP32") and chip[5:7] in ("C5", "C6", "H2"):
        storage = __import__("esp32").NVS("motewatch")
        suffix = bytearray(os.urandom(6))
        try:
            storage.get_blob("node_id", suffix)
        except OSError:  # the first boot
            storage.set_blob("node_id", suffix)
            storage.commit()
        node_id += suffix
    return hexlify(node_id).decode()
