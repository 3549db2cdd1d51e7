"""The power fails after each write to the flash chip in turn, and the board must still start."""

import json

import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.flashing import flash
from motewatch.boards.repl import Repl

# Runs the commands of a real flash on littlefs in memory, recording each write. Then, for each
# prefix of the writes, it mounts what the chip would hold, and runs main.py up to the main loop.
SCRIPT = """
import binascii, json, os, sys, vfs
from motewatch_virtual import clock, pins
sys.modules["time"], sys.modules["machine"], pins.identity = clock, pins, b"id"

class Chip:
    def __init__(self, data): self.data, self.writes = memoryview(bytearray(data)), []
    def readblocks(self, block, buffer, offset=0):
        buffer[:] = self.data[block * 4096 + offset : block * 4096 + offset + len(buffer)]
    def writeblocks(self, block, buffer, offset=0): self.write(block * 4096 + offset, buffer)
    def write(self, address, buffer):
        self.data[address : address + len(buffer)] = buffer
        self.writes.append((address, bytes(buffer)))
    def ioctl(self, request, block):
        if request == 6: self.write(block * 4096, b"\\xff" * 4096)
        return {4: len(self.data) // 4096, 5: 4096}.get(request, 0)

def mount_chip(chip):
    vfs.umount("/")
    vfs.mount(vfs.VfsLfs2(chip, progsize=256), "/")  # an RP2 writes pages of 256 bytes
    os.chdir("/")
    sys.path[:] = [""]
    for name in list(sys.modules):
        if name.startswith("motewatch_core") or name.startswith("motewatch_node"):
            del sys.modules[name]

class Started(BaseException): pass

def raise_started(timeout):
    node = sys.modules["motewatch_node.node"].running
    raise Started([detector.name for detector in node.detectors])

def run_main():
    try:
        execfile("main.py", {"Started": Started})
    except Started as error:
        backups = [name for name in os.listdir() if name.startswith("main_before")]
        return [error.args[0], [open(name).read() for name in backups]]

commands, files = json.load(open("commands.json")), json.load(open("files.json"))
chip = Chip(b"\\xff" * 4096 * 200)
vfs.VfsLfs2.mkfs(chip, progsize=256)
mount_chip(chip)
for name, text in files.items():
    parts = name.split("/")
    for depth in range(1, len(parts)):
        try: os.mkdir("/".join(parts[:depth]))
        except OSError: pass
    with open(name, "wb") as file: file.write(binascii.unhexlify(text))

before, chip.writes, scope = Chip(chip.data), [], {"print": lambda *args: None}
for command in commands:
    exec(command, scope)

pins.WDT = raise_started  # the last thing that the firmware sets up
for address, data in [(0, b"")] + chip.writes:
    before.write(address, data)
    mount_chip(before)
    print(json.dumps(run_main()))
"""
USER_MAIN = "raise Started('own')"


@pytest.mark.parametrize("is_first_flash", [True, False], ids=["over a main.py", "over a design"])
def test_board_starts_after_power_loss_at_any_write(
    is_first_flash, virtual_board, unix, level, variance, monkeypatch
):
    old = Bundle([api.load(level)], watchdog=True).build_files()
    old = {"main.py": USER_MAIN.encode()} if is_first_flash else old
    board = virtual_board(speed=1, files=old)
    commands, run = [], Repl.run_code

    def record_command(repl, code):
        commands.append(code if isinstance(code, str) else code.decode())
        return run(repl, code)

    monkeypatch.setattr(Repl, "run_code", record_command)
    flash(board.port, Bundle([api.load(variance)], watchdog=True))
    start, trial_start, trial_end = (
        next(index for index, code in enumerate(commands) if text in code)
        for text in ("def get_board_resources", "sys.path.insert", "digest('main.py')")
    )
    commands = commands[start:trial_start] + commands[trial_end:]  # the trials write no files

    files = {"commands.json": json.dumps(commands)}
    files["files.json"] = json.dumps({name: data.hex() for name, data in old.items()})
    for path in (board.directory / "motewatch_virtual").glob("*.py"):
        files[f"motewatch_virtual/{path.name}"] = path.read_bytes()
    boots = [json.loads(line) for line in unix.run(SCRIPT, files, base={}).splitlines()]

    old_designs, new_designs = "own" if is_first_flash else ["level"], ["variance"]
    started_designs = [designs for designs, _ in boots]
    switch_index = started_designs.index(new_designs)
    assert switch_index > 100
    assert started_designs == [old_designs] * switch_index + [new_designs] * (
        len(started_designs) - switch_index
    )
    assert all(backups == [USER_MAIN] * is_first_flash for _, backups in boots[switch_index:])
