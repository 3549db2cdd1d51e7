"""Parses a board's frames and encodes commands. `motewatch_core.wire` defines the format."""

import json
import re
from binascii import crc_hqx
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from motewatch_core import labels, wire

MAX_LINE_BYTES = 2048  # a board sends under 500, plus the design's name
MAX_DESIGNS = 64
RELEASED_FIRMWARE = "0.1.0"  # the only version whose heartbeat does not give its version
NO_BOOT = "00000000"
TOKEN_LIMIT = 1_000_000_000  # a board returns nine digits

_HEADER_PATTERN = re.compile(rb"mw(\d{1,3}) ([\w-]{1,64}) ([0-9a-f]{8}) ")
_BODY_PATTERN = re.compile(
    rb'(?:("(?:[^"\\]|\\.)*") ([0-9a-f]{1,64}) '
    rb"(?:(\d{1,12})(?:<(\d{1,12}))? (\d{1,10}\.\d{3}) (\d{1,15}) )?)?(\".*)"
)
_VERSION_PREFIX = b"mw%d " % wire.VERSION
_TRAILER_BYTES = wire.TRAILER_BYTES - 1
_COUNT_LIMIT = 10**15  # keeps counts within SQLite's 64-bit integers
# Keys that the collector adds to a board's own.
_RESERVED_KEYS = frozenset(("time", "node", "boot", "design", "hash", "sequence", "sample"))


class Entry(NamedTuple):
    """A decision or an event with sequence `number`, which follows `previous` in the outbox."""

    node: str
    boot: str
    design: str
    hash: str
    number: int
    previous: int
    uptime_s: float
    sample: int
    fields: str  # a JSON object


class NetworkStatus(NamedTuple):
    """A Wi-Fi node's connection."""

    step: str  # "starting", "online", or the step that failed last
    failure_count: int  # since it was last online
    detail: str
    has_collector: bool  # if not, it acknowledges the oldest entry of a full outbox itself


class Heartbeat(NamedTuple):
    """A node's status. A `State` follows for each of its designs."""

    node: str
    boot: str
    token: int  # of the last heartbeat request that the board received
    uptime_s: float
    stored: int  # the last sequence number acknowledged
    decided: int  # the last sequence number assigned
    designs: int
    missed: int
    free: int
    errors: int
    error: str  # the latest
    network: NetworkStatus | None = None
    check_in_interval_s: float = 0  # 0 if its radio is always on
    firmware: str = RELEASED_FIRMWARE
    pages: int | None = None  # of snapshots, waiting to be sent; None if it records none


class State(NamedTuple):
    """A design's status."""

    node: str
    boot: str
    design: str
    hash: str
    sample: int
    alarmed: bool
    sensor_fault: bool
    gauge: float | None
    evidence: int | None = None  # the alarm statistic, as a percentage of its threshold
    codes: tuple[int, ...] = ()  # of the latest sample; empty from the firmware of 0.1.0
    failed_read_count: int = 0  # since the design started, with those that raised no event
    is_learning: bool = False  # it is estimating its baseline, and raises no alarm


class Page(NamedTuple):
    """Consecutive rows of the snapshot of the alarm with the sequence number `alarm`."""

    node: str
    boot: str
    number: int
    alarm: int
    first_row: int  # 0 is the first row after the alarm
    codes: bytes  # big-endian uint16, with interleaved channels


class DescriptionPart(NamedTuple):
    """A part of the encoded description of the design with this `hash`."""

    node: str
    boot: str
    hash: str
    position: int
    part_count: int
    text: str


class Foreign(NamedTuple):
    """A line with a valid CRC in an unsupported version of the wire format."""

    version: int


class Text(NamedTuple):
    """Any other line: a banner, a traceback, noise, or a frame that was damaged."""

    text: str


Frame = Entry | Heartbeat | State | Page | DescriptionPart | Foreign | Text


def build_command(kind: int, boot: str, number: int) -> bytes:
    """Encode a command of `kind`, a `wire` constant; `number` is a token or sequence number."""
    line = bytearray((wire.COMMAND % (kind, boot, number)).encode() + bytes(wire.TRAILER_BYTES))
    wire.append_frame_trailer(line, wire.COMMAND_BYTES, crc_hqx(line[: wire.COMMAND_BYTES], 0))
    return bytes(line[:-1]) + b"\r\n"  # a REPL ends a line only at CR


class FrameReader:
    """Splits a byte stream into frames, in constant memory."""

    def __init__(self) -> None:
        self._partial_line = b""

    def feed(self, data: bytes) -> Iterator[Frame]:
        *lines, partial_line = (self._partial_line + data).split(b"\n")
        # Keep the end of an overlong line: a frame may follow noise that has no line terminator.
        self._partial_line = partial_line[-MAX_LINE_BYTES - 1 :]
        return (parse_line(line.rstrip(b"\r")) for line in lines)


def parse_line(line: bytes) -> Frame:
    """Return the frame that a line ends with. Never raises."""
    if line[-_TRAILER_BYTES : 1 - _TRAILER_BYTES] == b"*":
        try:
            trailer = int(line[1 - _TRAILER_BYTES :], 16)
            length = trailer >> 16
            body = line[-_TRAILER_BYTES - length : -_TRAILER_BYTES]
            if len(body) == length <= MAX_LINE_BYTES and crc_hqx(body, 0) == trailer & 0xFFFF:
                return _parse_body(body)
        except ValueError, KeyError, TypeError, RecursionError:
            pass
    return Text(line.decode(errors="replace") if len(line) <= MAX_LINE_BYTES else "")


def _parse_body(body: bytes) -> Frame:
    version = re.match(rb"mw(\d{1,3}) ", body) if not body.startswith(_VERSION_PREFIX) else None
    if version:
        return Foreign(int(version[1]))
    header = _HEADER_PATTERN.match(body)
    match = header and _BODY_PATTERN.fullmatch(body, header.end())
    if not header or not match:
        raise ValueError
    node, boot = header[2].decode(), header[3].decode()
    name, digest, number, previous, uptime, sample, members = match.groups()
    if number:
        previous_number = int(previous) if previous else int(number) - 1
        if not 0 <= previous_number < int(number) or len(members) > labels.MAX_LABEL_BYTES:
            raise ValueError
        return Entry(
            node, boot, _decode_name(name), digest.decode(), int(number), previous_number,
            float(uptime), int(sample), _normalize_fields(members),
        )  # fmt: skip
    values = _parse_members(members)
    if name and "page" in values:
        row, codes = values["row"], bytes.fromhex(str(values["codes"]))
        if not isinstance(row, int) or abs(row) >= _COUNT_LIMIT or len(codes) % 2:
            raise ValueError
        number, alarm = _validate_count(values["page"]), _validate_count(values["alarm"])
        return Page(node, boot, number % TOKEN_LIMIT, alarm, row, codes)
    if name and "part" in values:
        position, count = _validate_count(values["part"]), _validate_count(values["parts"])
        return DescriptionPart(node, boot, digest.decode(), position, count, str(values["text"]))
    if name:
        gauge = _validate_count(values["gauge"]) / 1000 if "gauge" in values else None
        flags = bool(values["alarmed"]), bool(values["sensor_fault"])
        return State(
            node,
            boot,
            _decode_name(name),
            digest.decode(),
            _validate_count(values["sample"]),
            *flags,
            gauge,
            _validate_count(values["evidence"]) if "evidence" in values else None,
            tuple(map(_validate_count, values.get("codes", ()))),
            _validate_count(values.get("failed_reads", 0)),
            bool(values.get("learning")),
        )
    if not isinstance(values["uptime"], float) or not 0 <= values["uptime"] < 1 << 30:
        raise ValueError
    if _validate_count(values["designs"]) > MAX_DESIGNS:  # a session buffers that many states
        raise ValueError
    return Heartbeat(
        node,
        boot,
        _validate_count(values["token"]),
        values["uptime"],
        _validate_count(values.get("stored", 0)),
        _validate_count(values.get("decided", 0)),
        values["designs"],
        _validate_count(values["missed"]),
        _validate_count(values["free"]),
        _validate_count(values["errors"]),
        _sanitize_text(values["error"]),
        network=_parse_network_status(values["network"]) if "network" in values else None,
        check_in_interval_s=_validate_count(values.get("check_in", 0)),
        firmware=_sanitize_text(values.get("firmware", RELEASED_FIRMWARE)),
        pages=_validate_count(values["pages"]) if "pages" in values else None,
    )


def _parse_network_status(values: list[Any]) -> NetworkStatus:
    step, failure_count, detail, has_collector = values
    return NetworkStatus(
        _sanitize_text(step),
        _validate_count(failure_count),
        _sanitize_text(detail),
        bool(has_collector),
    )


@lru_cache(maxsize=256)
def _decode_name(quoted: bytes) -> str:
    return _sanitize_text(json.loads(quoted))


@lru_cache(maxsize=4096)
def _normalize_fields(members: bytes) -> str:
    fields = _parse_members(members)
    has_type = "decision" in fields or isinstance(fields.get("event"), str)
    if not has_type or not _RESERVED_KEYS.isdisjoint(fields):
        raise ValueError
    json.dumps(fields, ensure_ascii=False).encode()  # raises on an unpaired surrogate
    return json.dumps(fields, allow_nan=False)


def _parse_members(members: bytes) -> dict[str, Any]:
    values: dict[str, Any] = json.loads(b"{" + members + b"}")
    return values


def _validate_count(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < _COUNT_LIMIT:
        raise ValueError
    return value


def _sanitize_text(value: object) -> str:
    """Replace unpaired surrogates, which UTF-8 cannot encode."""
    return str(value).encode(errors="replace").decode()
