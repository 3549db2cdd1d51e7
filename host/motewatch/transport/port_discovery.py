"""Selects the ports to open: those that the user named, or all with a board's USB vendor id.

A reconnected board may get another device name. While a node is missing, each new port with a
known USB id is probed, and closed again if a different node responds.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from motewatch.transport import serial_ports
from motewatch.transport.serial_ports import Port, resolve_device

SCAN_INTERVAL_S = 2.0
MAX_SCAN_AGE_S = 0.3  # one scan serves all the boards that respond within this interval


class PortDiscovery:
    def __init__(self, named_devices: Sequence[str]) -> None:
        self.named_devices = list({resolve_device(name): name for name in named_devices}.values())
        self._usb_ports = serial_ports.list_ports()
        self._scan_time = 0.0
        self._board_usb_ids: set[str] = set()
        self._board_identities: set[tuple[str, str | None]] = set()  # USB id and serial number
        self._ignored_ports = set(self._usb_ports if named_devices else ())  # until unplugged

    def list_devices_to_open(
        self, open_devices: Collection[str], is_node_missing: bool, monotonic_time: float
    ) -> list[str]:
        """Return the candidates that are not among `open_devices` under any name."""
        candidates = []
        if not self.named_devices or (is_node_missing and self._board_usb_ids):
            if monotonic_time - self._scan_time >= SCAN_INTERVAL_S:
                self._scan_ports(monotonic_time)
            candidates = [
                port.device
                for port in self._usb_ports
                if port not in self._ignored_ports
                and (port.usb_id in self._board_usb_ids if self.named_devices else port.maker)
            ]
        closed_devices = {
            resolve_device(device): device
            for device in candidates + self.named_devices
            if device not in open_devices
        }
        in_use = set(map(resolve_device, open_devices)) if closed_devices else set()
        return [device for resolved, device in closed_devices.items() if resolved not in in_use]

    def register_board(self, device: str, monotonic_time: float) -> None:
        """Record the USB identity of `device`, on which a node has responded."""
        if monotonic_time > self._scan_time + MAX_SCAN_AGE_S:
            self._scan_ports(monotonic_time)
        if port := self._find_port(device):
            self._board_usb_ids.add(port.usb_id)
            self._board_identities.add((port.usb_id, port.serial_number))
            self._ignored_ports.discard(port)

    def is_known_board(self, device: str) -> bool:
        """Return True if `device` has the USB identity of a board that responded earlier."""
        port = self._find_port(device)
        return port is not None and (port.usb_id, port.serial_number) in self._board_identities

    def ignore_device(self, device: str) -> None:
        if port := self._find_port(device):
            self._ignored_ports.add(port)

    def _find_port(self, device: str) -> Port | None:
        names = (device, resolve_device(device))
        return next((port for port in self._usb_ports if port.device in names), None)

    def _scan_ports(self, monotonic_time: float) -> None:
        self._scan_time = monotonic_time
        # pyserial raises these if a device is unplugged during the scan.
        with suppress(OSError, TypeError, ValueError):
            self._usb_ports = serial_ports.list_ports()
        self._ignored_ports.intersection_update(self._usb_ports)
