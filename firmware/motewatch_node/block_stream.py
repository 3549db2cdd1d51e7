"""Block sensors, which sample on their own clock into a buffer that is read now and then.

A block sensor is a module or an object with:

    CHANNEL_COUNT             the values in a row
    BUFFER_ROWS               the rows that it holds before it loses any
    start_sampling(rate_hz)   start with an empty buffer; also called again after a gap or an error
    read_block(samples)       move waiting rows to the 16-bit array `samples`, without blocking, and
                              return their number, or -1 if rows were lost
    stop_sampling()           optional
"""

from array import array
from time import sleep_ms, ticks_add, ticks_diff, ticks_us

from micropython import const

from motewatch_core import native
from motewatch_core.integers import MAX_SMALL_INT
from motewatch_node import sensors

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_MAX_TICK_US = const(48_000)
_MAX_BUFFER_US = const(60_000_000)  # far below the wrap of `ticks_us`


class BlockStream:
    """Schedules the reads of a block sensor, detects its overflows, and counts the lost rows.

    Some buffers overflow silently, so the age of the oldest unread row is tracked as well. The
    scheduling methods are those of `SampleClock`.

    Args:
        settings: a sampler's `sensor`, with a `driver`; see docs/image-format.md.
    """

    def __init__(self, settings: "dict[str, Any]") -> None:
        self.settings = settings
        self.driver: dict[str, Any] = settings["driver"]
        self.block_length: int = self.driver["block"]
        self.rate_hz: int = max(round(self.driver["rate_hz"]), 1)
        self.sensor: Any = None
        self.samples = array("h")
        self.channel_count = self.missed_count = self.max_age_us = 0
        self.tick_us = _MAX_TICK_US
        self.is_started = False
        self.is_behind = False  # whether the last read left rows in the sensor's buffer
        self.read_ticks: Any = ticks_us()
        self.oldest_ticks: Any = None  # when the oldest unread row was sampled

    def open_sensor(self) -> None:
        """Load the driver and allocate the buffers, unless that is done."""
        if self.sensor is not None:
            return
        name, options = self.driver["module"], self.driver["options"]
        if name:
            sensor = native.import_module(name, "motewatch_node").BlockSensor(options)
        else:
            sensor = __import__(self.settings["module"])
        self.channel_count = sensor.CHANNEL_COUNT
        value_count = self.block_length * self.channel_count
        self.samples = array("H" if name else "h", bytes(2 * value_count))
        buffer_us = min(sensor.BUFFER_ROWS * 1_000_000 // self.rate_hz, _MAX_BUFFER_US)
        self.max_age_us = buffer_us - buffer_us // 8  # the sensor's clock may be fast
        block_us = self.block_length * 750_000 // self.rate_hz
        self.tick_us = min(_MAX_TICK_US, buffer_us // 3, block_us)
        self.sensor = sensor
        sensors.block_streams.append(self)

    def start_sensor(self) -> None:
        """Start with an empty buffer. The rows since the last one that was read count as missed."""
        self.open_sensor()
        self.sensor.start_sampling(self.driver["rate_hz"])
        self.read_ticks = ticks_us()
        if self.oldest_ticks is not None:
            self._count_missed_rows(ticks_diff(self.read_ticks, self.oldest_ticks))
        self.oldest_ticks = self.read_ticks
        self.is_started, self.is_behind = True, False

    def close_sensor(self) -> None:
        """Stop the sensor and free its buffers. A backlog counts as missed: it was growing."""
        sensor, self.sensor, self.is_started = self.sensor, None, False
        if hasattr(sensor, "stop_sampling"):
            sensor.stop_sampling()
        if self.is_behind:
            self._count_missed_rows(ticks_diff(ticks_us(), self.oldest_ticks) - 3 * self.tick_us)

    def read_block(self) -> int:
        """Fill `samples` and return the row count. After -1, a gap, call `start_sensor`."""
        self.read_ticks = ticks_us()
        row_count: int = self.sensor.read_block(self.samples)
        if row_count > self.block_length:
            raise ValueError(
                "read_block() returned %d rows; samples holds %d" % (row_count, self.block_length)
            )
        if row_count < 0 or abs(ticks_diff(ticks_us(), self.oldest_ticks)) > self.max_age_us:
            self.is_started = self.is_behind = False
            return -1
        self.is_behind = row_count == self.block_length
        if self.is_behind:
            duration_us = row_count * 250_000 // self.rate_hz * 4  # a small integer throughout
            self.oldest_ticks = ticks_add(self.oldest_ticks, duration_us)
        else:
            self.oldest_ticks = self.read_ticks
        return row_count

    def record_failure(self) -> None:
        """Call after an exception. The sensor is started again after one tick."""
        self.read_ticks, self.oldest_ticks = ticks_us(), None
        self.is_started = self.is_behind = False

    def wait_for_block(self) -> None:
        """Sleep until about when the next read is due."""
        sleep_ms(max(self.get_remaining_us() + 500, 0) // 1000)

    def reset_deadline(self) -> None:
        """Make the first read due now."""
        self.read_ticks = ticks_add(ticks_us(), -self.tick_us)

    def get_remaining_us(self) -> int:
        """Return the time until the next read, which is negative once that has passed."""
        elapsed_us = ticks_diff(ticks_us(), self.read_ticks)
        return (0 if self.is_behind else self.tick_us) - abs(elapsed_us)

    def pop_missed_count(self) -> int:
        """Return the number of rows lost since the previous call, estimated from the time."""
        missed_count, self.missed_count = self.missed_count, 0
        return missed_count

    def _count_missed_rows(self, duration_us: int) -> None:
        if duration_us > 0:
            row_count = max(duration_us * self.rate_hz // 1_000_000, 1)
            self.missed_count = min(self.missed_count + row_count, MAX_SMALL_INT)
