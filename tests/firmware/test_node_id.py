"""Node ids on chips whose `machine.unique_id()` is, and is not, unique."""

import pytest

SCRIPT = """
import sys
class FakeChip:
    def __init__(self, name):
        self._machine, self.implementation, self.blobs, self.committed = name, self, {}, {}
    def unique_id(self): return b"\\xd0\\xcf\\x13\\xff\\xfe\\xed"
    def NVS(self, namespace): return self
    def get_blob(self, key, buffer):
        if key not in self.committed: raise OSError(-4354)
        buffer[:] = self.committed[key]
    def set_blob(self, key, buffer): self.blobs[key] = bytes(buffer)
    def commit(self): self.committed.update(self.blobs)
sys.modules["machine"] = sys
from motewatch_node import node_id
first, second = FakeChip(NAME), FakeChip(NAME)
for chip in (first, first, second):
    node_id.sys = node_id.machine = sys.modules["esp32"] = chip
    print(node_id.load_node_id())
"""


@pytest.mark.parametrize("name", ["ESP32C6 module with ESP32C6", "x with ESP32-C5", "ESP32H2"])
def test_boards_with_equal_unique_id_get_distinct_persistent_ids(unix, name):
    first_id, rebooted_id, second_id = unix.run(f"NAME = {name!r}{SCRIPT}").split()
    assert first_id == rebooted_id != second_id


@pytest.mark.parametrize("name", ["Raspberry Pi Pico with RP2040", "x with ESP32", "ESP32C3"])
def test_other_chips_keep_unique_id(unix, name):
    assert unix.run(f"NAME = {name!r}{SCRIPT}").split() == ["d0cf13fffeed"] * 3
