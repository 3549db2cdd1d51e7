"""A serial relay that corrupts lines in both directions, and can be disconnected."""

import os
import random
import select
import threading
import tty
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Self

CTRL_C = 3  # never injected: it can interrupt the firmware, which is a different fault
COMMAND_FAULT_FACTOR = 5  # of the fault probability, since there are fewer commands than frames


class SerialFaultInjector:
    """Relays `board_port` to the symlink `port`, corrupting lines with `fault_probability`."""

    def __init__(self, board_port: str, port: Path, fault_probability: float, seed: int) -> None:
        self.port = port
        self.faults = Counter[str]()
        self._board_port, self._fault_probability = board_port, fault_probability
        self._generators = {
            direction: random.Random(f"{seed} {direction}") for direction in ("up", "down")
        }

    def __enter__(self) -> Self:
        self.connect_cable()
        return self

    def __exit__(self, *error: object) -> None:
        self.disconnect_cable()

    def connect_cable(self) -> None:
        self._board = os.open(self._board_port, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        self._host, self._host_slave = os.openpty()
        tty.setraw(self._host_slave)
        os.set_blocking(self._host, False)
        self.port.symlink_to(os.ttyname(self._host_slave))
        self._is_connected = True
        self._thread = threading.Thread(target=self._relay_lines)
        self._thread.start()

    def disconnect_cable(self) -> None:
        """Remove the port, and discard the bytes in transit."""
        if self._is_connected:
            self._is_connected = False
            self._thread.join()
            self.port.unlink()
            for descriptor in (self._board, self._host, self._host_slave):
                os.close(descriptor)

    def _relay_lines(self) -> None:
        routes = {self._board: ("up", self._host), self._host: ("down", self._board)}
        partial_lines = dict.fromkeys(routes, b"")
        while self._is_connected:
            for source in select.select(list(routes), [], [], 0.05)[0]:
                direction, target = routes[source]
                with suppress(BlockingIOError):
                    *lines, partial_lines[source] = (
                        partial_lines[source] + os.read(source, 4096)
                    ).split(b"\n")
                    os.write(
                        target,
                        b"".join(self._corrupt_line(line + b"\n", direction) for line in lines),
                    )

    def _corrupt_line(self, line: bytes, direction: str) -> bytes:
        generator = self._generators[direction]
        factor = 1 if direction == "up" else COMMAND_FAULT_FACTOR
        if generator.random() >= factor * self._fault_probability:
            return line
        offset = generator.randrange(len(line))
        noise = generator.randbytes(generator.randint(1, 40)).replace(bytes([CTRL_C]), b"?")
        fault, line = generator.choice(
            [
                ("bytes corrupted", line[:offset] + noise[:3] + line[offset + len(noise[:3]) :]),
                ("lines truncated", line[:offset]),
                ("noise added", line[:offset] + noise + line[offset:]),
                ("lines duplicated", line * 2),
                ("lines lost" if direction == "up" else "commands lost", b""),
            ]
        )
        self.faults[fault] += 1
        return line
