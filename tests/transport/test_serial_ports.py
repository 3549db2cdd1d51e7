import errno
import os
import sys

import pytest

from motewatch.transport import serial_ports
from motewatch.transport.identify import identify_board
from motewatch.transport.port_discovery import PortDiscovery
from motewatch.transport.serial_ports import PortMissing


def test_com_names_are_compared_without_realpath(monkeypatch):
    resolved_paths = []
    with monkeypatch.context() as patch:
        patch.setattr(serial_ports, "list_ports", list)
        patch.setattr(sys, "platform", "win32")
        patch.setattr(os.path, "realpath", resolved_paths.append)
        discovery = PortDiscovery(["com3", "COM3", r"\\.\COM10", "COM4"])
        devices = discovery.list_devices_to_open(["COM10"], False, 0.0)
    assert (devices, resolved_paths) == (["COM3", "COM4"], [])


@pytest.mark.parametrize("function_name", ["tcsetattr", "tcflush"])
def test_termios_error_while_opening_raises_port_missing(monkeypatch, function_name):
    termios = pytest.importorskip("termios")

    def raise_io_error(*args):
        raise termios.error(errno.EIO, "Input/output error")

    master, slave = os.openpty()
    monkeypatch.setattr(termios, function_name, raise_io_error)
    try:
        with pytest.raises(PortMissing):
            identify_board(os.ttyname(slave), 0.1)
    finally:
        os.close(master)
        os.close(slave)
