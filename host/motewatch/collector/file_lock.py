"""An exclusive lock between threads and processes, which is released if its holder is killed."""

import os
import sqlite3
import sys
from pathlib import Path


class FileLock:
    """An exclusive SQLite transaction on the empty file `path`: portable, and needs no import."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def try_acquire(self, timeout_s: float = 0.0) -> bool:
        """Return True if this object holds the lock, waiting up to `timeout_s` for it."""
        if self._connection:
            return True
        try:
            if not self._path.exists():
                self._create_file()
            self._connection = sqlite3.connect(
                self._path, timeout=timeout_s, check_same_thread=False
            )
            self._connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            self.release()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise OSError(f"{self._path}: {error}") from None
        return self._connection is not None

    def release(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _create_file(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        sqlite3.connect(self._path).close()  # any other close() would drop this process's locks
        if sys.platform != "win32" and os.geteuid() == 0:  # sudo must not lock out a service user
            directory_status = self._path.parent.stat()
            os.lchown(self._path, directory_status.st_uid, directory_status.st_gid)
