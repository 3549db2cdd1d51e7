"""The virtual board's `wifi_services`: the host's resolver and clock, and no time server.

Network timeouts run in real time, as the broker does, at any speed of the board's clock.
"""

import socket
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator

ticks_ms, ticks_diff = time.ticks_ms, time.ticks_diff


def resolve_host(name: str, dns_server: str) -> "Generator[bool, None, str]":
    yield False
    address = socket.getaddrinfo(name, 0, socket.AF_INET)[0][-1]
    return "%d.%d.%d.%d" % tuple(socket.sockaddr(address)[1])


def fetch_unix_time(name: str, dns_server: str) -> "Generator[bool, None, int]":
    yield False
    return get_unix_time()


def get_unix_time() -> int:
    return int(time.time())


def set_unix_time(unix_time: int) -> None:
    pass


def format_unix_time(unix_time: int) -> str:
    return "%04d-%02d-%02dT%02d:%02d:%02dZ" % time.gmtime(unix_time)[:6]
