"""An open serial port with a reader thread, because Windows cannot select on serial ports."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from motewatch.transport.serial_ports import SERIAL_ERRORS, close_port, open_port

CHUNK_BYTES = 4096
READ_TIMEOUT_S = 2.0  # only matters on Windows, where a read can start just after cancel_read()
WRITE_TIMEOUT_S = 0.02


class SerialConnection:
    """Calls `on_data(unix_time, data)` as bytes arrive, and with empty `data` on disconnection."""

    def __init__(self, device: str, on_data: Callable[[float, bytes], None]) -> None:
        self._port = open_port(device, READ_TIMEOUT_S, WRITE_TIMEOUT_S)
        self._on_data = on_data
        self._is_closing = False
        self._thread = threading.Thread(target=self._read_chunks, name=device, daemon=True)
        self._thread.start()

    def send_command(self, command: bytes) -> None:
        """Write `command`. Errors are ignored: the session retries until it takes effect."""
        with suppress(*SERIAL_ERRORS):
            self._port.write(command)

    def close(self) -> None:
        self._is_closing = True
        while self._thread.is_alive():
            self._port.cancel_read()
            self._thread.join(WRITE_TIMEOUT_S)
        close_port(self._port)

    def _read_chunks(self) -> None:
        port = self._port
        try:
            while not self._is_closing:
                if data := port.read(1):
                    unix_time = time.time()
                    self._on_data(unix_time, data + port.read(min(port.in_waiting, CHUNK_BYTES)))
        except SERIAL_ERRORS:
            self._on_data(time.time(), b"")
