"""Hands a serial port from a running collector to `flash`, and back.

A lease is a locked file that is named after the device. The operating system releases the lock if
its holder is killed, so a collector always gets its port back.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from platformdirs import user_data_path

from motewatch.collector.file_lock import FileLock
from motewatch.transport.serial_ports import PortBusy, close_port, open_port, resolve_device

RELEASE_TIMEOUT_S = 3.0  # a collector checks for leases five times a second
RETRY_INTERVAL_S = 0.1


@contextmanager
def lease_port(device: str) -> Iterator[None]:
    """Keep this user's collectors off `device` during the block.

    Raises:
        PortError: The port cannot be opened, or is still in use after RELEASE_TIMEOUT_S.
    """
    path = _get_lease_directory() / quote(os.fsencode(resolve_device(device)), safe="")
    lock = FileLock(path)
    with suppress(OSError):  # a port that no collector holds needs no writable data directory
        # A collector deletes an unlocked file, which it may do just before this process locks it.
        while (is_locked := lock.try_acquire(RELEASE_TIMEOUT_S)) and not path.exists():
            lock.release()
        if not is_locked:
            raise PortBusy(f"{device} is being flashed by another process")
    try:
        _wait_for_release(device)
        yield
    finally:
        _delete_lease(path, lock)


def list_leased_devices() -> set[str]:
    """Return the resolved devices that are leased, and delete stale leases."""
    devices = set()
    with suppress(OSError):
        for path in _get_lease_directory().iterdir():
            if (lock := FileLock(path)).try_acquire():
                _delete_lease(path, lock)
            else:
                devices.add(unquote(path.name))
    return devices


def _wait_for_release(device: str) -> None:
    deadline = time.monotonic() + RELEASE_TIMEOUT_S
    while True:
        try:
            return close_port(open_port(device))
        except PortBusy:
            if time.monotonic() > deadline:
                raise
            time.sleep(RETRY_INTERVAL_S)


def _delete_lease(path: Path, lock: FileLock) -> None:
    with suppress(OSError):  # Windows cannot delete an open file; unlocked, it is harmless
        path.unlink()
    lock.release()


def _get_lease_directory() -> Path:
    return user_data_path("motewatch", appauthor=False) / "port_leases"
