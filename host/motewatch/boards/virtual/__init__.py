"""A virtual board: MicroPython's unix port behind a pty, running the unmodified firmware."""

import json
import math
import os
import secrets
import shutil
import tempfile
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from motewatch.boards.firmware import Files, find_package_directory
from motewatch.boards.virtual.interpreter import find_micropython
from motewatch.common.errors import InputError

FLASH_BYTES = 1408 << 10  # a Pico's file system
HEAP_BYTES = 448 << 10  # twice a Pico's, as pointers are twice as wide


class VirtualBoard:
    """A context manager that runs a board on the serial port `port`, with the node ID `node`.

    Args:
        feed: Samples that replace every sensor, one row per read, in the designs' units.
        speed: Ratio of the board's clock to real time; infinity runs without waiting.
        files: Initial contents of the board's file system, by path.
        micropython: Path of the unix port; by default, `find_micropython()`.
        heap_bytes: Size of the interpreter's heap.
        access_point: The only SSID and password with which the board joins Wi-Fi; by default, any.
    """

    def __init__(
        self,
        feed: ArrayLike | None = None,
        speed: float = 1.0,
        files: Files | None = None,
        micropython: Path | None = None,
        heap_bytes: int = HEAP_BYTES,
        access_point: tuple[str, str] | None = None,
    ) -> None:
        if not speed > 0:
            raise InputError(f"speed must be greater than 0, got {speed}")
        self._command = [str(micropython or find_micropython()), "-X", f"heapsize={heap_bytes}"]
        self._feed = None if feed is None else np.asarray(feed, dtype=np.float64)
        self._speed = speed
        self.files = files or {}
        self._access_point = access_point
        self.node = secrets.token_hex(8)

    def __enter__(self) -> Self:
        from motewatch.boards.virtual.serial_relay import SerialRelay  # imports on POSIX only

        self._temporary_directory = tempfile.TemporaryDirectory(prefix="motewatch-board-")
        self.directory = Path(self._temporary_directory.name)
        self._write_board_files()
        self._relay = SerialRelay(self._command, self.directory)
        self.port = self._relay.port
        self._relay.start()
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._relay.close()
        self._temporary_directory.cleanup()

    def power_cycle(self) -> None:
        """Cut the power and restore it. The port stays, as it does behind a USB bridge."""
        self._relay.power_cycle()

    def set_wifi_outage(self, is_down: bool) -> None:
        """Switch the access point off, or on again."""
        with (self.directory / "outage.txt").open("r+") as outage_file:
            outage_file.write(f"{is_down:d}")

    def wait_for_exit(self, timeout_s: float | None = None) -> bool:
        """Block until the board is stopped, and return True; return False after `timeout_s`."""
        self._relay.join(timeout_s)
        return not self._relay.is_alive()

    def read_measured_speed(self) -> float | None:
        """Return the speed over the last 2 s of running at `speed`, or None if there were none."""
        fields = (self.directory / "speed.txt").read_text().split()
        # The clock runs at speed 1 while nothing reads the feed.
        if fields and math.isclose(float(fields[0]), self._speed, rel_tol=1e-5):
            return float(fields[1])
        return None

    def _write_board_files(self) -> None:
        package_directory = find_package_directory("motewatch_virtual")
        shutil.copytree(package_directory, self.directory / package_directory.name)
        with (self.directory / "flash.bin").open("wb") as flash_file:
            os.truncate(flash_file.fileno(), FLASH_BYTES)
        (self.directory / "speed.txt").touch()
        (self.directory / "outage.txt").write_text("0")
        column_count = 0
        if self._feed is not None:
            self._feed.tofile(self.directory / "feed.bin")
            column_count = self._feed.shape[1] if self._feed.ndim > 1 else 1
        for index, content in enumerate(self.files.values()):
            (self.directory / f"{index}.file").write_bytes(content)
        settings = {
            "identity": self.node,
            "speed": 0 if self._speed == np.inf else self._speed,
            "columns": column_count,
            "access_point": self._access_point,
        }
        (self.directory / "board.json").write_bytes(
            json.dumps(settings, ensure_ascii=False).encode()
        )
        (self.directory / "files.json").write_text(json.dumps(list(self.files)))
