"""The host's side of the wire protocol with one board. It does no I/O and reads no clock."""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

from motewatch.transport import frames
from motewatch.transport.clock_sync import ClockSyncPoint
from motewatch.transport.frames import Entry, Foreign, Heartbeat, Page, State, Text
from motewatch.transport.snapshot_transfer import Description, SnapshotTransfer
from motewatch.transport.tracebacks import TracebackParser
from motewatch_core import wire

MIN_RETRY_S = 0.15  # the first delay before a command is repeated; it doubles on each retry
MAX_RETRY_S = 2.0
MAX_SYNC_LATENCY_S = 0.5  # a slower heartbeat is not used as a clock sync point,
MAX_SYNC_AGE_S = 600  # unless the current one is older than this
MIN_STATE_REFRESH_S = 1.0  # between heartbeats that are requested because a decision changed


class ReceivedFrame(NamedTuple):
    """A frame, its arrival time, and its boot's latest clock sync point at that time."""

    frame: Entry | Heartbeat | Page | Description
    unix_time: float
    sync_point: ClockSyncPoint


class Session:
    """Requests heartbeats, acknowledges entries and requests retransmissions.

    A boot's frames are ignored until it returns the token of a heartbeat request: earlier lines
    may have been buffered for any length of time, and the board retransmits its entries anyway.
    Until `acknowledge_entries` is called, the session leaves the board's outbox untouched.
    With `required_node_id`, the frames of any other node are ignored.
    """

    def __init__(
        self,
        send_command: Callable[[bytes], object],
        heartbeat_interval_s: float,
        *,
        min_retry_s: float = MIN_RETRY_S,
        required_node_id: str | None = None,
    ) -> None:
        self._min_retry_s, self._required_node_id = min_retry_s, required_node_id
        self._send_command = send_command
        self._heartbeat_interval_s = heartbeat_interval_s
        self._frame_reader = frames.FrameReader()
        self._traceback_parser = TracebackParser()
        self._token = 0  # of the outstanding heartbeat request
        self._token_unix_time = 0.0
        self.traceback: str | None = None  # the latest; the caller resets it
        self.unsupported_version: int | None = None  # of the board's wire format
        self.is_echoing = False  # a REPL echoes commands
        self._start_boot("", frames.NO_BOOT)

    def _start_boot(self, node_id: str, boot_id: str) -> None:
        self.node_id, self.boot_id = node_id, boot_id
        self.heartbeat: Heartbeat | None = None
        self.states: tuple[State, ...] | None = None  # from the last complete heartbeat
        self.decisions: dict[str, str] = {}  # the latest fields of each design
        self.last_frame_time = -math.inf
        self.stored: int | None = None  # the last sequence number acknowledged
        self.has_pending_entries = False  # the board announced entries that are not yet stored
        self._partial_states: dict[str, State] | None = None
        self._snapshot_transfer = SnapshotTransfer()
        self._sync_point: ClockSyncPoint | None = None
        self._request_deadline = self._last_request_time = 0.0
        self._resend_deadline = math.inf
        self._resent_from: int | None = None
        self._request_delay_s = self._resend_delay_s = self._min_retry_s
        self._max_sequence = 0  # among the entries received since the last commit

    def receive_data(
        self, data: bytes, unix_time: float, monotonic_time: float
    ) -> list[ReceivedFrame]:
        """Parse `data`, update the session, and return the entries and heartbeats in it."""
        received_frames = []
        for frame in self._frame_reader.feed(data):
            if isinstance(frame, Text):
                self.traceback = self._traceback_parser.add_line(frame.text) or self.traceback
                self.is_echoing |= f"#{wire.REQUEST_HEARTBEAT:c} {frames.NO_BOOT}" in frame.text
                self._schedule_resend(monotonic_time)  # the line may be a damaged entry
                continue
            if isinstance(frame, Foreign):
                self.unsupported_version = frame.version
                continue
            if frame.boot != self.boot_id or frame.node != self.node_id:
                if self._required_node_id not in (None, frame.node):
                    continue
                self._start_boot(frame.node, frame.boot)
            if isinstance(frame, Heartbeat):
                self._handle_heartbeat(frame, unix_time, monotonic_time)
            if self._sync_point is None:
                continue
            self.last_frame_time = monotonic_time
            if isinstance(frame, State):
                self._handle_state(frame)
                continue
            if isinstance(frame, Entry):
                self._handle_entry(frame)
            if storable := self._snapshot_transfer.receive_frame(frame):
                received_frames.append(ReceivedFrame(storable, unix_time, self._sync_point))
        return received_frames

    def acknowledge_entries(self, stored: int, decided: int, monotonic_time: float) -> None:
        """Acknowledge the sequence numbers up to `stored`, and request those up to `decided`."""
        previous, has_gap = self.stored, self._max_sequence > stored
        self.stored, self._max_sequence = stored, 0
        self.has_pending_entries = decided > stored
        if stored != previous:
            # Repeat the last acknowledgement once: if it is lost, the board's window stays shut.
            self._resend_delay_s = self._min_retry_s
            self._resend_deadline = monotonic_time + self._min_retry_s
        elif decided > stored or (self.heartbeat and self.heartbeat.stored < stored):
            self._schedule_resend(monotonic_time)
        # All entries in flight after a gap are discarded, and one request covers them all.
        if previous is None or (has_gap and self._resent_from != stored):
            self._request_resend()
        elif stored != previous:
            self._send_command(frames.build_command(wire.ACKNOWLEDGE, self.boot_id, stored))
        for kind, number in self._snapshot_transfer.generate_requests(self.states or ()):
            self._send_command(frames.build_command(kind, self.boot_id, number))

    def handle_reconnection(self, monotonic_time: float) -> None:
        """Make a heartbeat request and a retransmission request due now."""
        self._token = 0  # a new one measures the latency of this connection
        self._request_deadline = self._resend_deadline = monotonic_time
        self._request_delay_s = self._resend_delay_s = self._min_retry_s

    def handle_commit_failure(self, monotonic_time: float) -> None:
        """Acknowledge nothing, and request the same entries again later."""
        self._max_sequence = 0
        self._snapshot_transfer.handle_commit_failure()
        self._resend_delay_s = MAX_RETRY_S
        self._schedule_resend(monotonic_time)

    def request_resend_if_due(self, monotonic_time: float) -> None:
        if monotonic_time >= self._resend_deadline:
            self._resend_deadline = math.inf
            self._resend_delay_s = min(2 * self._resend_delay_s, MAX_RETRY_S)
            self._request_resend()

    def request_heartbeat_if_due(self, unix_time: float, monotonic_time: float) -> None:
        if monotonic_time < self._request_deadline:
            return
        if not self._token:
            self._token = random.randrange(1, frames.TOKEN_LIMIT)
            self._token_unix_time = unix_time
        self._send_command(
            frames.build_command(wire.REQUEST_HEARTBEAT, frames.NO_BOOT, self._token)
        )
        self._last_request_time = monotonic_time
        delay_s = min(self._request_delay_s, self._heartbeat_interval_s)
        self._request_deadline = monotonic_time + delay_s
        self._request_delay_s = min(2 * self._request_delay_s, MAX_RETRY_S)

    def _schedule_resend(self, monotonic_time: float) -> None:
        self._resend_deadline = min(self._resend_deadline, monotonic_time + self._resend_delay_s)

    def _request_resend(self) -> None:
        if self.stored is not None:
            self._resent_from = self.stored
            self._send_command(frames.build_command(wire.RESEND, self.boot_id, self.stored))

    def _handle_heartbeat(
        self, heartbeat: Heartbeat, unix_time: float, monotonic_time: float
    ) -> None:
        if self._token and heartbeat.token == self._token:
            if (
                not self._sync_point
                or unix_time - self._token_unix_time < MAX_SYNC_LATENCY_S
                or unix_time - self._sync_point.unix_time > MAX_SYNC_AGE_S
            ):
                self._sync_point = ClockSyncPoint(heartbeat.uptime_s, unix_time)
            self._token, self._request_delay_s = 0, self._min_retry_s
            # Aligning the requests of all boards minimizes the collector's wake-ups.
            interval_s = self._heartbeat_interval_s
            self._request_deadline = (monotonic_time // interval_s + 1) * interval_s
        if self._sync_point:
            self.heartbeat, self._partial_states = heartbeat, {}
            if not heartbeat.designs:
                self.states = ()

    def _handle_state(self, state: State) -> None:
        if self._partial_states is not None and self.heartbeat:
            self._partial_states[state.design] = state
            if len(self._partial_states) >= self.heartbeat.designs:
                self.states = tuple(reversed(self._partial_states.values()))
                self._partial_states = None

    def _handle_entry(self, entry: Entry) -> None:
        self._max_sequence = max(self._max_sequence, entry.number)
        if self.decisions.get(entry.design) != entry.fields:
            if entry.design in self.decisions or len(self.decisions) < frames.MAX_DESIGNS:
                self.decisions[entry.design] = entry.fields
            refresh_time = self._last_request_time + MIN_STATE_REFRESH_S
            self._request_deadline = min(self._request_deadline, refresh_time)
