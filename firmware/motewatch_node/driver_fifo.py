"""A three-axis accelerometer with a FIFO, on I2C or SPI, as a block sensor.

A chip's FIFO can fill in 6 ms, so a timer interrupt moves its rows to a larger ring in RAM. The
registers of each chip come with the options; see `motewatch.boards.accelerometers`.
"""

import sys
from array import array
from time import sleep_ms

import machine
from micropython import const
from uctypes import addressof, bytearray_at

from motewatch_node.sample_ring import SampleRing, copy_channel

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_AXIS_COUNT = const(3)
_MAX_READ_ROWS = const(32)
_I2C_HZ = const(400_000)
_SPI_HZ = const(2_500_000)  # an ADXL345 needs 2 MHz for 3,200 rows a second
_SPI_READ = const(0xC0)  # with address increment
_RUNNING = const(0)
_OVERFLOWED = const(1)
_FAILED = const(2)


class BlockSensor:
    """Reads one chip. The interrupt handler does not allocate."""

    CHANNEL_COUNT = _AXIS_COUNT

    def __init__(self, options: "dict[str, Any]") -> None:
        self.options = options
        self.BUFFER_ROWS: int = options["rows"]
        self.is_rp2 = sys.platform == "rp2"
        self.select_pin: Any = None
        self.bus = self._open_bus(options["pins"])
        self.address = 0
        self.count_register, count_length, self.count_mask, self.count_per_row = options["count"]
        self.max_count: int = options["max_count"]
        self.data_register: int = options["data_register"]
        self.is_burst: bool = options["is_burst"]

        # An SPI read starts with one byte that is not data. It goes to the odd address before
        # the row, so that the values stay aligned. Slicing a buffer would allocate.
        self.prefix_length = prefix_length = 1 if self.select_pin else 0
        self.count_bytes = bytearray(prefix_length + count_length)
        self.row_stride = _AXIS_COUNT if self.is_burst else _AXIS_COUNT + 1
        self.received = array("H", bytes(2 + 2 * self.row_stride * _MAX_READ_ROWS))
        start = addressof(self.received) + 2 - prefix_length
        self.views = [
            bytearray_at(start, prefix_length + 6 * (row + 1))
            if self.is_burst
            else bytearray_at(start + 2 * self.row_stride * row, prefix_length + 6)
            for row in range(_MAX_READ_ROWS)
        ]
        self.copy_job = array("i", (self.row_stride, _AXIS_COUNT, 0, 16))
        shifts = (8, 8) if options["is_big_endian"] else (0, 16)
        self.ring = SampleRing(self.BUFFER_ROWS, _AXIS_COUNT, [0, 1, 2], shifts)
        self.write_row = 0
        self.status = _FAILED
        self.timer: Any = machine.Timer(-1 if self.is_rp2 else 1)  # the host uses an ESP32's 0

    def start_sampling(self, rate_hz: float) -> None:
        options = self.options
        has_overflowed, self.status = self.status == _OVERFLOWED, _FAILED
        self.timer.deinit()
        self._find_chip()
        self._write_registers(options["setup"])
        if not has_overflowed:
            sleep_ms(options["settle_ms"])
        self._write_registers(options["reset"])
        self.write_row = self.ring.read_row = 0
        self.status = _RUNNING
        timer_options = {"period": options["poll_ms"], "callback": self._drain_fifo}
        # A hard interrupt also preempts kernels and the garbage collector. I2C is too slow for
        # one, and stays usable by other code between soft ones.
        if self.is_rp2 and self.select_pin and sys.implementation.version >= (1, 26):
            timer_options["hard"] = True
        self.timer.init(**timer_options)

    def read_block(self, samples: "array[int]") -> int:
        if self.status == _FAILED:
            raise OSError("the %s stopped responding" % self.options["name"])
        return -1 if self.status else self.ring.read_rows(samples, self.write_row)

    def stop_sampling(self) -> None:
        self.status = _FAILED  # a soft interrupt may already be scheduled
        self.timer.deinit()

    def _drain_fifo(self, timer: object) -> None:
        if self.status:
            return
        try:
            count_bytes = self.count_bytes
            self._read_registers(self.count_register, count_bytes)
            count = count_bytes[self.prefix_length] << 8 if self.count_mask >> 8 else 0
            count = (count | count_bytes[-1]) & self.count_mask
            if count > self.max_count:
                self.status = _OVERFLOWED
            elif row_count := min(count // self.count_per_row, _MAX_READ_ROWS):
                self._receive_rows(row_count)
                self._append_rows(row_count)
        except Exception:  # in a hard interrupt, an OSError becomes a MemoryError
            self.status = _FAILED

    def _receive_rows(self, row_count: int) -> None:
        views, select = self.views, self.select_pin
        if self.is_burst:
            self._read_registers(self.data_register, views[row_count - 1])
        elif select:  # `_read_registers`, without a call for each row
            bus, command = self.bus, self.data_register | _SPI_READ
            for row in range(row_count):
                select(0)
                bus.readinto(views[row], command)
                select(1)
        else:
            for row in range(row_count):
                self._read_registers(self.data_register, views[row])

    def _append_rows(self, row_count: int) -> None:
        values, index = self.ring.values, 1
        while row_count:
            count = min(row_count, self.BUFFER_ROWS - self.write_row)
            offset = self.write_row * _AXIS_COUNT
            end = offset + count * _AXIS_COUNT
            for axis in range(_AXIS_COUNT):
                copy_channel(
                    index + axis, offset + axis, 0, self.received, values, end, self.copy_job
                )
            index += count * self.row_stride
            row_count -= count
            self.write_row = (self.write_row + count) % self.BUFFER_ROWS

    def _open_bus(self, pins: "dict[str, int]") -> "Any":
        """On an RP2 the pins determine the controller; an ESP32 routes any to any."""
        pin = machine.Pin
        if "sda" in pins:
            bus_id = pins["sda"] >> 1 & 1 if self.is_rp2 else 0
            return machine.I2C(bus_id, sda=pin(pins["sda"]), scl=pin(pins["scl"]), freq=_I2C_HZ)
        self.select_pin = pin(pins["cs"], pin.OUT, value=1)
        return machine.SPI(
            pins["sck"] >> 3 & 1 if self.is_rp2 else 1,
            baudrate=_SPI_HZ,
            polarity=1,
            phase=1,
            sck=pin(pins["sck"]),
            mosi=pin(pins["mosi"]),
            miso=pin(pins["miso"]),
        )

    def _find_chip(self) -> None:
        register, expected = self.options["identity"]
        identity = bytearray(self.prefix_length + 1)
        cause = "no device responds"
        for self.address in self.options["addresses"]:  # noqa: B020
            try:
                self._read_registers(register, identity)
            except OSError:
                continue
            if identity[-1] == expected:
                return
            cause = "its identity register reads 0x%02X, not 0x%02X" % (identity[-1], expected)
        raise OSError("no %s found: %s" % (self.options["name"], cause))

    def _read_registers(self, register: int, buffer: bytearray) -> None:
        if select := self.select_pin:
            select(0)
            self.bus.readinto(buffer, register | _SPI_READ)  # only the first byte is a command
            select(1)
        else:
            self.bus.readfrom_mem_into(self.address, register, buffer)

    def _write_registers(self, writes: "list[list[int]]") -> None:
        for register, value in writes:
            if select := self.select_pin:
                select(0)
                self.bus.write(bytes((register, value)))
                select(1)
            else:
                self.bus.writeto_mem(self.address, register, bytes((value,)))
