"""A Pico's littlefs file system, built on the host, which is far faster than emulated writes."""

from pathlib import Path

from tools.harness.interpreters import FileContents, load_unix_port

_SCRIPT = """
import os, vfs

BLOCK_BYTES, BLOCK_COUNT = 4096, 352
data = bytearray(b"\\xff" * (BLOCK_BYTES * BLOCK_COUNT))

class Flash:
    def readblocks(self, block, buffer, offset=0):
        start = block * BLOCK_BYTES + offset
        buffer[:] = data[start : start + len(buffer)]
    def writeblocks(self, block, buffer, offset=0):
        start = block * BLOCK_BYTES + offset
        data[start : start + len(buffer)] = buffer
    def ioctl(self, request, argument):
        return {{4: BLOCK_COUNT, 5: BLOCK_BYTES}}.get(request, 0)

def copy_directory(directory):
    for name, kind, *_ in os.ilistdir("files" + directory):
        path = directory + "/" + name
        if kind == 0x4000:
            file_system.mkdir(path)
            copy_directory(path)
        else:
            with open("files" + path, "rb") as source, file_system.open(path, "wb") as target:
                target.write(source.read())

vfs.VfsLfs2.mkfs(Flash(), progsize=256)
file_system = vfs.VfsLfs2(Flash(), progsize=256)
copy_directory("")
with open({image_path!r}, "wb") as file:
    file.write(data)
"""


def write_file_system(image_path: Path, files: FileContents) -> None:
    """Write the last 1,408 KiB of the flash of a Pico that holds `files`."""
    contents = {f"files/{name}": content for name, content in files.items()}
    load_unix_port().run(_SCRIPT.format(image_path=str(image_path)), contents, base={})
