"""The board's half of flashing. The host executes this file in the REPL, then calls it.

No file that the board boots from is written in place. Files go to a staging directory, which is
renamed once all of them have been verified.
"""

import gc
import hashlib
import os
import sys
from binascii import a2b_base64, hexlify

ROOT = "motewatch"
STAGING = ROOT + "/new"
CURRENT = ROOT + "/current"
PREVIOUS = ROOT + "/previous"
TEMPORARY_PATH = ROOT + "/draft"
BACKUP_NAME = "main_before_motewatch%s.py"
_DIRECTORY_FLAG = 0x4000
_CHUNK_BYTES = 512


def path_exists(path: str) -> bool:
    try:
        os.stat(path)
    except OSError:
        return False
    return True


def remove_tree(path: str) -> None:
    if not path_exists(path):
        return
    if os.stat(path)[0] & _DIRECTORY_FLAG:
        for name in os.listdir(path):
            remove_tree(path + "/" + name)
        os.rmdir(path)
    else:
        os.remove(path)


def compute_digest(path: str) -> str:
    """Return the first 16 hex digits of a file's SHA-256, or an empty string if it is missing."""
    if not path_exists(path):
        return ""
    hasher = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            hasher.update(chunk)
    return hexlify(hasher.digest()[:8]).decode()


def copy_file(source: str, target: str) -> None:
    with open(source, "rb") as source_file, open(target, "wb") as target_file:
        while chunk := source_file.read(_CHUNK_BYTES):
            target_file.write(chunk)


def remove_stale_files() -> None:
    """Remove the files that an interrupted flash left."""
    remove_tree(STAGING)
    remove_tree(TEMPORARY_PATH)
    if path_exists(CURRENT):
        remove_tree(PREVIOUS)


def get_board_resources() -> "tuple[int, int, int, int]":
    """Return the .mpy version, free heap bytes, block size and free block count."""
    gc.collect()
    file_system = os.statvfs(os.getcwd())
    return (
        getattr(sys.implementation, "_mpy", 0) & 0xFF,
        gc.mem_free(),
        file_system[0],
        file_system[4],
    )


def reuse_installed_file(name: str, expected_digest: str) -> bool:
    """Create the file's staging directory. If it is already installed, copy it and return True."""
    parts = (STAGING + "/" + name).split("/")
    for depth in range(1, len(parts)):
        if not path_exists("/".join(parts[:depth])):
            os.mkdir("/".join(parts[:depth]))
    if compute_digest(CURRENT + "/" + name) != expected_digest:
        return False
    copy_file(CURRENT + "/" + name, STAGING + "/" + name)
    return compute_digest(STAGING + "/" + name) == expected_digest


def write_chunk(path: str, mode: str, encoded_chunk: str) -> None:
    with open(path, mode) as file:
        file.write(a2b_base64(encoded_chunk))


def back_up_main() -> str:
    """Copy main.py to an unused name, and return that name."""
    expected_digest = compute_digest("main.py")
    name, number = BACKUP_NAME % "", 1
    while compute_digest(name) not in ("", expected_digest):
        number += 1
        name = BACKUP_NAME % ("_%d" % number)
    copy_file("main.py", TEMPORARY_PATH)
    digest = compute_digest(TEMPORARY_PATH)
    if digest != expected_digest:
        raise OSError("main.py backup failed: SHA-256 %s, expected %s" % (digest, expected_digest))
    os.rename(TEMPORARY_PATH, name)
    return name


def activate_staged_files() -> None:
    """Make the staged files current. Neither target exists, which FAT would delete first."""
    if path_exists(CURRENT):
        os.rename(CURRENT, PREVIOUS)
    os.rename(STAGING, CURRENT)
    remove_tree(PREVIOUS)


def remove_staged_files() -> None:
    remove_tree(STAGING)
    if path_exists(ROOT) and not os.listdir(ROOT):
        os.rmdir(ROOT)
