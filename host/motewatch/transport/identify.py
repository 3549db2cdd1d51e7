"""Queries which designs a board runs, without acknowledging any of its decisions."""

import time
from contextlib import suppress
from dataclasses import dataclass

from serial import Serial

from motewatch.transport.frames import Heartbeat, State
from motewatch.transport.serial_ports import SERIAL_ERRORS, close_port, open_port
from motewatch.transport.session import Session

REQUEST_INTERVAL_S = 0.25
READ_TIMEOUT_S = 0.02


@dataclass(frozen=True)
class Identity:
    heartbeat: Heartbeat
    states: tuple[State, ...]

    @property
    def designs(self) -> dict[str, str]:
        """The hash of each design, by name."""
        return {state.design: state.hash for state in self.states}


def identify_board(device: str, timeout_s: float = 5.0) -> Identity | None:
    """Return one complete heartbeat from the board on `device`.

    Returns None if no motewatch firmware responds within `timeout_s` seconds, or if the port
    disconnects, as it does while some boards reset. Raises PortError if it cannot be opened.
    """
    port = open_port(device, READ_TIMEOUT_S, REQUEST_INTERVAL_S)
    try:
        with suppress(*SERIAL_ERRORS):
            return request_identity(port, timeout_s)
        return None
    finally:
        close_port(port)


def request_identity(port: Serial, timeout_s: float) -> Identity | None:
    """Like `identify_board`, on an open port with a read timeout. Raises SERIAL_ERRORS."""
    session = Session(port.write, REQUEST_INTERVAL_S)
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        session.request_heartbeat_if_due(time.time(), time.monotonic())
        session.receive_data(port.read(port.in_waiting or 1), time.time(), time.monotonic())
        if session.heartbeat and session.states is not None:
            return Identity(session.heartbeat, session.states)
    return None
