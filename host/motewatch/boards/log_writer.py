"""Writing a log so that the rows written so far survive any failure, SIGKILL included."""

import os
from contextlib import suppress
from io import FileIO
from itertools import count
from pathlib import Path
from typing import Self

from motewatch.common.errors import InputError


class LogWriteError(InputError):
    """A log cannot be written. `partial_path` holds the complete rows so far, if there are any."""

    def __init__(self, path: Path, cause: OSError, partial_path: Path | None = None) -> None:
        self.partial_path = partial_path
        detail = f". The samples so far are in {partial_path}" if partial_path else ""
        super().__init__(f"{path}: cannot be written: {cause.strerror}{detail}")


class LogWriter:
    """Appends, unbuffered, to NAME.partial.csv, which `commit_log` renames to NAME.csv.

    The partial file is removed only if it is empty. A device or a pipe is written to directly.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._byte_count = 0  # up to the end of the rows
        self._trailer = b""
        self.partial_path: Path | None = None

    def __enter__(self) -> Self:
        try:
            if self._path.exists() and not self._path.is_file():
                self._file = FileIO(self._path, "w")
            else:
                self._file = self._create_partial_file()
        except OSError as error:
            raise LogWriteError(self._path, error) from None
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(OSError):  # `commit_log` reports a failed write-back
            self._file.close()
        if self.partial_path and not self._byte_count:
            self.partial_path.unlink(missing_ok=True)

    def append_rows(self, rows: str) -> None:
        """Write all of `rows`, or write none of them and raise LogWriteError."""
        self.append_data(rows.encode())

    def append_data(self, data: bytes, header: bytes = b"", trailer: bytes = b"") -> None:
        """Write `data` like `append_rows`, and replace the file's header and trailer.

        The header must keep its length, and the trailer must not shrink.
        """
        data = data if self._byte_count else header + data
        try:
            self._write_all(data + trailer)
            if header:
                self._file.seek(0)
                self._write_all(header)
                self._file.seek(self._byte_count + len(data))
        except OSError as error:
            with suppress(OSError):  # a truncated number would be read as a different sample
                self._file.seek(self._file.truncate(self._byte_count))
                self._write_all(self._trailer)
            raise self._build_error(error) from None
        self._byte_count += len(data)
        self._trailer = trailer

    def commit_log(self) -> None:
        """Flush the partial file to disk, and rename it to the log's path."""
        if self.partial_path:
            try:
                os.fsync(self._file.fileno())
                self._file.close()
                self.partial_path.replace(self._path.resolve())
            except OSError as error:
                raise self._build_error(error) from None

    def _write_all(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]

    def _create_partial_file(self) -> FileIO:
        """Create a file beside the log, without overwriting an earlier partial file."""
        target, numbers = self._path.resolve(), count(2)
        label = "partial"
        while True:
            self.partial_path = target.with_stem(f"{target.stem}.{label}")
            with suppress(FileExistsError):
                return FileIO(self.partial_path, "x")
            label = f"partial{next(numbers)}"

    def _build_error(self, cause: OSError) -> LogWriteError:
        return LogWriteError(self._path, cause, self.partial_path if self._byte_count else None)
