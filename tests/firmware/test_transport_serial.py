"""Ctrl-C against line noise, and writes against a model of an ESP32's UART."""

import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.repl import connect_repl
from motewatch.boards.sampling import build_clock_settings, compute_block_length
from motewatch.transport.identify import identify_board
from motewatch.transport.serial_ports import close_port, open_port
from tests.specs import LEVEL_ALARM
from tools.harness.stand_ins import HARDWARE

# ports/esp32/uart.c: a write that does not fit the FIFO sleeps until the next 10 ms RTOS tick.
ESP32_UART = f"""{HARDWARE}
class Uart:
    platform = "esp32"
    def __init__(self):
        self.stdin = self.stdout = self.buffer = self
        self.incoming, self.empty_at_us, self.stall_count, self.byte_count = [], 0, 0, 0
    def write(self, data, start=0, length=9999):
        data = bytes(data, "ascii") if isinstance(data, str) else bytes(data[start:start + length])
        self.byte_count += len(data)
        self.empty_at_us = max(self.empty_at_us, hardware.us)
        self.empty_at_us += (len(data) + data.count(b"\\n")) * 1e6 / 11520
        while self.empty_at_us - hardware.us > 128 * 1e6 / 11520:
            self.stall_count += 1
            hardware.sleep_us(10_000 - hardware.us % 10_000)
    def readinto(self, buffer):
        buffer[0] = self.incoming.pop(0)
        return 1
class Poll:
    def register(self, stream, event): self.event = event
    def ipoll(self, timeout_ms): return [1] if self.event == "out" or uart.incoming else []
hardware.poll, hardware.POLLIN, hardware.POLLOUT = Poll, "in", "out"
from motewatch_node import transport_serial
transport_serial.sys = uart = Uart()
transport = transport_serial.SerialTransport()
"""


@pytest.mark.parametrize("interval_us", [70, 1100, 3300])
def test_protocol_writes_never_block_on_uart(unix, interval_us):
    script = f"""{ESP32_UART}
for length in range(90, 400):
    line, offset = b"x" * length + b"\\n", 0
    while offset < len(line):
        offset = transport.write_bytes(line, offset, len(line))
        hardware.sleep_us({interval_us})
print(uart.stall_count, uart.byte_count * 1e6 / hardware.us)
"""
    stall_count, bytes_per_s = map(float, unix.run(script).split())
    assert stall_count == 0
    assert bytes_per_s > 9000


@pytest.mark.parametrize("rate_hz", [700, 1000, 3000])
def test_recorder_misses_no_sample_on_uart(unix, rate_hz):
    clock = build_clock_settings(rate_hz, (0, 1, 0xFFFF))
    settings = {"sensor": {}, "block": compute_block_length(rate_hz), "clock": clock}
    script = f"""{ESP32_UART}
hardware.time = lambda: 0
from motewatch_node import recorder
samples = []
recorder.sys, recorder.open_sensor = uart, lambda settings: lambda: samples.append(1) or 30000
recorder.HostLease.poll_keepalive = lambda self: True
recorder.Recorder({settings}).stream_samples(5000, None)
print(len(samples), uart.stall_count)
"""
    assert unix.run(script).split() == ["5000", "0"]


@pytest.mark.parametrize(
    ("data", "interval_ms", "expected"),
    [
        (b"\x03", 1, None),
        (b"#a 0\x03\r\n#a 01\r\n", 1, None),
        (b"\x03#a 0\r\n#a 01\r\n", 1, None),
        (b"\x03\x9f\r", 1, None),
        (b"\x03\x03", 1100, None),
        (b"\r\r", 1, None),
        (b"\x03\x03", 500, b""),
        (b"\r\x03\r\x01", 1, b"\x01"),
    ],
)
def test_only_confirmed_ctrl_c_interrupts(unix, data, interval_ms, expected):
    """`expected` is the input that is left for the REPL, or None if there is no interrupt."""
    script = f"""{ESP32_UART}
uart.incoming = list({data!r})
try:
    while transport.read_byte() >= 0:
        hardware.sleep_ms({interval_ms})
    print(None)
except KeyboardInterrupt:
    print(bytes(uart.incoming))
"""
    assert unix.run(script).strip() == repr(expected)


def test_monitoring_survives_noise_byte_and_repl_stays_reachable(virtual_board):
    board = virtual_board(speed=1, files=Bundle([api.design(LEVEL_ALARM)]).build_files())
    before = identify_board(board.port)
    port = open_port(board.port)
    port.write(b"\x03")
    close_port(port)
    first, second = identify_board(board.port), identify_board(board.port)
    assert second.heartbeat.boot == before.heartbeat.boot
    assert second.heartbeat.uptime_s > first.heartbeat.uptime_s
    assert second.states[0].sample > before.states[0].sample
    assert second.heartbeat.errors == 0
    with connect_repl(board.port) as repl:
        assert repl.evaluate_expression("6 * 7") == 42
