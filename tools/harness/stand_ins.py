"""Minimal fake hardware for the firmware's loop, for scripts on either interpreter.

`HARDWARE` goes at the top of a script. Its clock has a board's 30-bit ticks, advances only in
sleeps, and allocates nothing, so it can run with the heap locked.
"""

import tempfile
from pathlib import Path

from motewatch.boards.bundle import Bundle
from motewatch.schema.design import Design
from motewatch.schema.signal import Source


def build_image_files(designs: list[Design]) -> dict[str, bytes]:
    """Return the image that `start` loads, whose sensor is the function passed to `start`."""
    with tempfile.TemporaryDirectory() as directory:
        sensor = Path(directory, "probe.py")
        sensor.touch()
        return {"image.bin": Bundle(designs, Source(file=sensor)).own_files["image.bin"]}


HARDWARE = """
import gc, micropython, sys

class Hardware:
    def __init__(self): self.us = self.ms = self.remainder_us = 0
    def ticks_us(self): return self.us
    def ticks_ms(self): return self.ms
    def ticks_diff(self, a, b): return (a - b) & 0x3FFFFFFF
    def sleep_ms(self, ms): self.sleep_us(1000 * ms)
    def sleep_us(self, us):
        self.us = (self.us - 0x3FFFFFFF - 1 + us) & 0x3FFFFFFF
        self.remainder_us += us
        self.ms = (self.ms - 0x3FFFFFFF - 1 + self.remainder_us // 1000) & 0x3FFFFFFF
        self.remainder_us %= 1000
    def listdir(self, directory): return []
    def urandom(self, count): return bytes(count)

class Transport:
    is_stalled = False
    def __init__(self, capacity=0):
        self.output, self.length = bytearray(capacity), 0
    def read_byte(self): return -1
    def write_bytes(self, line, start, end):
        while start < end and self.length < len(self.output):
            self.output[self.length] = line[start]
            self.length += 1
            start += 1
        return end

hardware = Hardware()
for name in ("time", "machine", "select", "os", "sensor_probe"):
    sys.modules[name] = hardware

def start(read, capacity=0):
    from motewatch_node.protocol import WireProtocol
    from motewatch_node.node import Node
    hardware.read = read
    node = Node(WireProtocol("n", Transport(capacity)))
    node.keeps_setup_code = False
    node.load_image(".")
    node.start_sampling()
    return node
"""
