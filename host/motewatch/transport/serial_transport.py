"""Keeps a session open on each board's serial port, and reconnects after a disconnection."""

from collections.abc import Callable, Collection, Sequence

from motewatch.common.errors import InputError
from motewatch.transport.endpoint import Chunk, Endpoint, Inbox
from motewatch.transport.port_discovery import PortDiscovery
from motewatch.transport.serial_connection import SerialConnection
from motewatch.transport.serial_ports import PortError, PortMissing, resolve_device
from motewatch.transport.session import Session
from motewatch_core import wire

MAX_PORTS = 150  # pyserial holds five descriptors per port, and select() is limited to 1,024
MISSING_RETRY_S = 0.4
BUSY_RETRY_S = 5.0  # opening a port toggles its control lines, which may disturb its current user


class SerialTransport:
    """Puts the bytes from every open port in `inbox`. Only the inbox's consumer may call it."""

    def __init__(
        self,
        named_devices: Sequence[str],
        inbox: Inbox,
        heartbeat_interval_s: float,
        response_timeout_s: float,
        log_message: Callable[[str], None],
    ) -> None:
        if len(named_devices) > MAX_PORTS:
            raise InputError(
                f"one collector serves up to {MAX_PORTS} ports, got {len(named_devices)}"
            )
        self.endpoints: dict[str, Endpoint] = {}  # by device
        self._inbox, self._log_message = inbox, log_message
        self._heartbeat_interval_s = heartbeat_interval_s
        self._response_timeout_s = response_timeout_s
        self._discovery = PortDiscovery(named_devices)
        self._connections: dict[str, SerialConnection] = {}
        self._error_types: dict[str, type[PortError]] = {}  # the last reported, by device
        self._retry_times: dict[str, float] = {}
        self._response_deadlines: dict[str, float] = {}  # of ports with no response yet
        self._missing_nodes: set[str] = set()
        self._leased_nodes: dict[str, str] = {}  # by resolved device; "" if none was collected

    def release_ports(self, leased_devices: Collection[str]) -> Collection[str]:
        """Keep these resolved devices closed until a later call, and return their nodes' ids."""
        self._leased_nodes = {key: self._leased_nodes.get(key, "") for key in leased_devices}
        for device, endpoint in list(self.endpoints.items()) if leased_devices else ():
            if (resolved_device := resolve_device(device)) in leased_devices:
                self._leased_nodes[resolved_device] = endpoint.node_id
                self._close_endpoint(device)
                if endpoint.node_id:  # a reset may rename its port
                    self._missing_nodes.add(endpoint.node_id)
                self._log_message(f"{device}: released until `motewatch flash` has finished")
        return self._leased_nodes.values()

    def open_ports(self, monotonic_time: float) -> list[PortError]:
        """Open the ports that are due for an attempt, and return the errors not yet reported."""
        new_errors = []
        for device in self._discovery.list_devices_to_open(
            self.endpoints, bool(self._missing_nodes), monotonic_time
        ):
            is_due = monotonic_time >= self._retry_times.get(device, 0)
            if (
                not is_due
                or resolve_device(device) in self._leased_nodes
                or len(self.endpoints) >= MAX_PORTS
            ):
                continue
            try:
                self._open_endpoint(device)
            except PortError as error:
                delay_s = MISSING_RETRY_S if isinstance(error, PortMissing) else BUSY_RETRY_S
                self._retry_times[device] = monotonic_time + delay_s
                if self._error_types.get(device) is not type(error):
                    new_errors.append(error)
                self._error_types[device] = type(error)
            else:
                self._error_types.pop(device, None)
                self._response_deadlines[device] = monotonic_time + self._response_timeout_s
        return new_errors

    def accept_node(self, endpoint: Endpoint, monotonic_time: float) -> bool:
        """Accept the node that responded on `endpoint`, or close a probed port and return False."""
        device, node_id = endpoint.address, endpoint.session.node_id
        named_devices = self._discovery.named_devices
        if named_devices and device not in named_devices and node_id not in self._missing_nodes:
            self._ignore_device(device)
            return False
        self._missing_nodes.discard(node_id)
        self._response_deadlines.pop(device, None)
        self._discovery.register_board(device, monotonic_time)
        endpoint.node_id = node_id
        self._log_message(f"{device}: collecting from {node_id}")
        return True

    def handle_disconnection(self, endpoint: Endpoint, monotonic_time: float) -> None:
        device = endpoint.address
        self._close_endpoint(device)
        self._retry_times[device] = monotonic_time + MISSING_RETRY_S / 4
        self._error_types[device] = PortMissing
        if endpoint.node_id:
            self._missing_nodes.add(endpoint.node_id)
            self._log_message(f"{device}: disconnected; searching for {endpoint.node_id}")

    def report_unresponsive_ports(
        self, monotonic_time: float, known_devices: Collection[str], *, is_shutdown: bool = False
    ) -> None:
        """Warn once for each port with no heartbeat in time, and close the auto-detected ones."""
        for device, deadline in list(self._response_deadlines.items()):
            session = self.endpoints[device].session
            if (
                session.unsupported_version is None
                and not is_shutdown
                and monotonic_time < deadline
            ):
                continue
            del self._response_deadlines[device]
            message = _explain_no_response(session)
            is_expected = device in self._discovery.named_devices or device in known_devices
            if not (is_expected or is_shutdown or self._discovery.is_known_board(device)):
                self._ignore_device(device)
                message += ". The port is ignored until it is plugged in again"
            self._log_message(f"{device}: {message}")

    def close(self) -> None:
        for device in list(self.endpoints):
            self._close_endpoint(device)

    def _open_endpoint(self, device: str) -> None:
        def enqueue_chunk(unix_time: float, data: bytes) -> None:
            self._inbox.put_chunk(Chunk(endpoint, unix_time, data))

        def send_command(command: bytes) -> None:
            if not endpoint.is_closed:
                connection.send_command(command)

        endpoint = Endpoint(device, Session(send_command, self._heartbeat_interval_s))
        self._connections[device] = connection = SerialConnection(device, enqueue_chunk)
        self.endpoints[device] = endpoint

    def _ignore_device(self, device: str) -> None:
        self._discovery.ignore_device(device)
        self._close_endpoint(device)

    def _close_endpoint(self, device: str) -> None:
        self.endpoints.pop(device).is_closed = True
        self._response_deadlines.pop(device, None)
        self._connections.pop(device).close()


def _explain_no_response(session: Session) -> str:
    if session.unsupported_version is not None:
        return (
            f"the board uses wire format version {session.unsupported_version}, and this motewatch"
            f" supports version {wire.VERSION}; flash it again"
        )
    message = "no motewatch firmware responds; `motewatch flash` installs it"
    if session.is_echoing:
        message += ". This board is at its REPL: if it has been flashed, reset it"
    return message
