"""A sensor for a virtual board, whose level a test sets over UDP on loopback."""

import socket

from motewatch.schema.signal import Source
from tools.mosquitto import HOST

NORMAL_LEVEL, FAULT_LEVEL = 0.2, 0.8
REPORT_COUNT = 10  # each follows five samples
SENSOR_SOURCE = """
import socket

link = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
link.connect(socket.getaddrinfo("{host}", {port})[0][-1])
link.setblocking(False)
level, count = b"{level}", 0

def read():
    global level, count
    count += 1
    if count % 5 == 0:
        try:
            link.send(level)
            level = link.recv(32)
        except OSError:
            pass
    return float(level)
"""


class ControlledSensor:
    """`path` is the sensor file. A board starts at `level` after each restart."""

    def __init__(self, path, level):
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((HOST, 0))
        self._socket.settimeout(30)
        self.path = path
        port = self._socket.getsockname()[1]
        path.write_text(SENSOR_SOURCE.format(host=HOST, port=port, level=level))

    def close(self):
        self._socket.close()

    def set_level(self, level):
        """Return once the board has taken 50 samples at `level`."""
        self._discard_reports()
        request, report_count = str(level).encode(), 0
        while report_count < REPORT_COUNT:
            report, address = self._socket.recvfrom(32)
            if report == request:
                report_count += 1
            else:
                self._socket.sendto(request, address)

    def _discard_reports(self):
        self._socket.setblocking(False)
        try:
            while True:
                self._socket.recv(32)
        except BlockingIOError:
            self._socket.settimeout(30)


def attach_sensor(design, name, path):
    signal = design.signal.model_copy(update={"source": Source(file=path)})
    return design.model_copy(update={"name": name, "signal": signal})
