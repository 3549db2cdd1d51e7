"""Power-on: installs the virtual hardware, and unmounts the host's file system."""

import json
import os
import sys

import vfs

from motewatch_virtual import clock, feed, network, pins, speed_meter, wifi_services

BLOCK_BYTES = 4096
_BLOCK_COUNT, _BLOCK_SIZE = 4, 5  # requests of `ioctl`


class Flash:
    """A block device in a file."""

    def __init__(self, path: str) -> None:
        self.file = open(path, "r+b")  # noqa: SIM115
        self.block_count = os.stat(path)[6] // BLOCK_BYTES

    def readblocks(self, block: int, buffer: bytearray, offset: int = 0) -> None:
        self.file.seek(block * BLOCK_BYTES + offset)
        self.file.readinto(buffer)

    def writeblocks(self, block: int, buffer: bytearray, offset: int = 0) -> None:
        self.file.seek(block * BLOCK_BYTES + offset)
        self.file.write(buffer)

    def ioctl(self, request: int, argument: int) -> int:
        return {_BLOCK_COUNT: self.block_count, _BLOCK_SIZE: BLOCK_BYTES}.get(request, 0)


def power_on(interrupt_descriptor: int) -> None:
    """Set up the board that board.json in the working directory describes."""
    with open("board.json") as file:
        settings = json.load(file)
    clock.interrupt_pipe = open(interrupt_descriptor, "rb")  # noqa: SIM115
    clock.set_speed(settings["speed"])
    speed_meter.open_report("speed.txt")
    pins.identity = bytes.fromhex(settings["identity"])
    sys.modules["time"] = sys.modules["utime"] = clock
    sys.modules["machine"] = pins
    network.credentials = settings["access_point"]
    network.outage_file = open("outage.txt", "rb")  # noqa: SIM115
    sys.modules["network"] = network
    sys.modules["motewatch_node.wifi_services"] = wifi_services
    if settings["columns"]:
        feed.attach_log(open("feed.bin", "rb"), settings["columns"])  # noqa: SIM115
        sys.modules["motewatch_node.sensors"] = feed
    flash = Flash("flash.bin")
    try:
        file_system = vfs.VfsLfs2(flash)
    except OSError:
        file_system = _format_flash(flash)
    vfs.umount("/")
    vfs.mount(file_system, "/")
    os.chdir("/")
    sys.path.clear()
    sys.path.extend(("", ".frozen", "/lib"))


def _format_flash(flash: Flash) -> "vfs.VfsLfs2":
    """Create the file system, with the initial files that files.json lists."""
    vfs.VfsLfs2.mkfs(flash)
    file_system = vfs.VfsLfs2(flash)
    with open("files.json") as listing:
        names = json.load(listing)
    for index, name in enumerate(names):
        parts = name.split("/")
        for depth in range(1, len(parts)):
            try:
                file_system.mkdir("/".join(parts[:depth]))
            except OSError:
                pass
        with open("%d.file" % index, "rb") as source, file_system.open(name, "wb") as target:
            target.write(source.read())
    return file_system
