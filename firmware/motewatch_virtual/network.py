"""The virtual board's `network`: a station that joins a simulated access point.

Sockets are the host's own, so the firmware reaches a real broker.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STA_IF = 0
STAT_IDLE, STAT_GOT_IP, STAT_NO_AP_FOUND, STAT_WRONG_PASSWORD = 0, 3, -2, -3  # as on a Pico W

credentials: "list[str] | None" = None  # the SSID and password; None accepts any
outage_file: "Any" = None  # it holds b"1" while the access point is down


class WLAN:
    def __init__(self, interface: int = STA_IF) -> None:
        self._is_active = False
        self._status = STAT_IDLE
        self._outage_flag = bytearray(1)

    def active(self, is_active: "bool | None" = None) -> bool:
        if is_active is not None:
            self._is_active, self._status = is_active, STAT_IDLE
        return self._is_active

    def config(self, **options: object) -> None:
        raise ValueError("unknown config param")

    def connect(self, ssid: str, password: "str | None" = None) -> None:
        if not self._is_active:
            raise OSError("the interface is not active")
        if credentials and ssid != credentials[0]:
            self._status = STAT_NO_AP_FOUND
        elif credentials and (password or "") != credentials[1]:
            self._status = STAT_WRONG_PASSWORD
        else:
            self._status = STAT_GOT_IP

    def disconnect(self) -> None:
        self._status = STAT_IDLE

    def status(self) -> int:
        outage_file.seek(0)
        outage_file.readinto(self._outage_flag)
        if self._status == STAT_GOT_IP and self._outage_flag == b"1":
            self._status = STAT_NO_AP_FOUND
        return self._status

    def isconnected(self) -> bool:
        return self.status() == STAT_GOT_IP

    def ifconfig(self) -> "tuple[str, str, str, str]":
        return "127.0.0.1", "255.0.0.0", "0.0.0.0", "0.0.0.0"
