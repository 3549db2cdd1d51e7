"""Name resolution (DNS, multicast DNS) and the time of day (SNTP), without blocking.

`socket.getaddrinfo` and `ntptime` wait for the network, so these are generators that yield False
while they wait. The virtual board replaces this module.
"""

import os
import socket
import struct
import time
from time import ticks_diff, ticks_ms

import machine
from micropython import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

__all__ = ["ticks_diff", "ticks_ms"]  # the clock of all network timeouts

DNS_PORT = 53
NTP_PORT = 123
MULTICAST_DNS = "224.0.0.251", 5353
_ATTEMPT_COUNT = const(3)
_ATTEMPT_TIMEOUT_MS = const(700)
_NTP_TO_UNIX_S = 2_208_988_800
_BOARD_TO_UNIX_S = 946_684_800 if time.gmtime(0)[0] == 2000 else 0


def resolve_host(name: str, dns_server: str) -> "Generator[bool, None, str]":
    """Return the IPv4 address of `name`. Raise OSError if it has none or no server responds."""
    if name.replace(".", "").isdigit():
        return name
    query_id = os.urandom(2)
    query = query_id + b"\x01\0\0\x01\0\0\0\0\0\0"  # recursion desired, one question
    for label in name.rstrip(".").encode().split(b"."):
        query += bytes((len(label),)) + label
    query += b"\0\0\x01\0\x01"  # type A, class IN
    # A multicast query from a port other than 5353 gets a unicast response (RFC 6762, 6.7).
    server = MULTICAST_DNS if name.endswith(".local") else (dns_server, DNS_PORT)
    response = yield from _exchange_datagram(server, query, 0, query_id)
    question_count, answer_count = struct.unpack_from(">HH", response, 4)
    offset = 12
    for _ in range(question_count):
        offset = _skip_name(response, offset) + 4
    for _ in range(answer_count):
        offset = _skip_name(response, offset) + 10
        record_type, _, _, length = struct.unpack_from(">HHIH", response, offset - 10)
        if record_type == 1 and length == 4:
            return "%d.%d.%d.%d" % tuple(response[offset : offset + 4])
        offset += length
    raise OSError("the name has no IPv4 address")


def fetch_unix_time(name: str, dns_server: str) -> "Generator[bool, None, int]":
    """Return the Unix time in seconds from the SNTP server `name`, or raise OSError."""
    address = yield from resolve_host(name, dns_server)
    token = os.urandom(8)  # the server returns the transmit timestamp as its origin timestamp
    request = b"\x23" + bytes(39) + token  # version 4, client
    response = yield from _exchange_datagram((address, NTP_PORT), request, 24, token)
    if len(response) < 48 or response[0] >> 6 == 3 or not response[1]:
        raise OSError("the time server is not synchronized")
    ntp_time_s: int = struct.unpack_from(">I", response, 40)[0]
    return (ntp_time_s - _NTP_TO_UNIX_S) % (1 << 32)  # also after NTP's era ends in 2036


def get_unix_time() -> int:
    return int(time.time()) + _BOARD_TO_UNIX_S


def set_unix_time(unix_time: int) -> None:
    """Set the real-time clock, against which TLS checks a certificate's dates."""
    year, month, day, hour, minute, second, weekday = time.gmtime(unix_time - _BOARD_TO_UNIX_S)[:7]
    machine.RTC().datetime((year, month, day, weekday, hour, minute, second, 0))


def format_unix_time(unix_time: int) -> str:
    return "%04d-%02d-%02dT%02d:%02d:%02dZ" % time.gmtime(unix_time - _BOARD_TO_UNIX_S)[:6]


def _skip_name(message: bytes, offset: int) -> int:
    while 0 < message[offset] < 0xC0:
        offset += message[offset] + 1
    return offset + (2 if message[offset] else 1)  # a compression pointer, or the root label


def _exchange_datagram(
    server: "tuple[str, int]", request: bytes, token_offset: int, token: bytes
) -> "Generator[bool, None, bytes]":
    """Send `request`, and return the first response that has `token` at `token_offset`."""
    udp_socket: Any = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        udp_socket.setblocking(False)
        for _ in range(_ATTEMPT_COUNT):
            udp_socket.sendto(request, socket.getaddrinfo(*server)[0][-1])  # numeric: no wait
            start_ticks = ticks_ms()
            while ticks_diff(ticks_ms(), start_ticks) < _ATTEMPT_TIMEOUT_MS:
                yield False
                try:
                    response: bytes = udp_socket.recvfrom(512)[0]
                except OSError:  # EAGAIN
                    continue
                if response[token_offset : token_offset + len(token)] == token:
                    return response
    finally:
        udp_socket.close()
    raise OSError("no response from %s port %d" % server)
