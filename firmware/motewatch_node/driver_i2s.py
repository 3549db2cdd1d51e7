"""An I2S microphone on the left channel, as a block sensor of the top 16 bits of each sample."""

import select
from array import array
from time import sleep_ms

import machine
from micropython import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

_FRAME_BYTES = const(8)  # MicroPython buffers both channels in 32 bits, whatever the format
_STARTUP_ROWS = const(4096)  # an INMP441's output is valid after 2**18 bit clocks
_DISCARD_ROWS = const(256)


class BlockSensor:
    """`options` has the `sck`, `ws` and `sd` pins, the `rate_hz` and the buffer's `rows`.

    MicroPython does not report an overflow of that buffer; `BlockStream` infers it from the time.
    """

    CHANNEL_COUNT = 1

    def __init__(self, options: "dict[str, Any]") -> None:
        self.BUFFER_ROWS: int = options["rows"]
        self.bus: Any = machine.I2S(
            0,
            sck=machine.Pin(options["sck"]),
            ws=machine.Pin(options["ws"]),
            sd=machine.Pin(options["sd"]),
            mode=machine.I2S.RX,
            bits=16,
            format=machine.I2S.MONO,
            rate=options["rate_hz"],
            ibuf=_FRAME_BYTES * self.BUFFER_ROWS,
        )
        poller = select.poll()
        poller.register(self.bus, select.POLLIN)
        poller.poll(0)  # once polled, `readinto` returns what is waiting instead of blocking
        self.discarded_samples = array("H", bytes(2 * _DISCARD_ROWS))
        self.startup_ms: int = _STARTUP_ROWS * 1000 // options["rate_hz"] + 1

    def start_sampling(self, rate_hz: float) -> None:
        sleep_ms(self.startup_ms)
        self.startup_ms = 0
        for _ in range(4 * self.BUFFER_ROWS // _DISCARD_ROWS):
            if self.read_block(self.discarded_samples) < _DISCARD_ROWS:
                break

    def read_block(self, samples: "array[int]") -> int:
        return (self.bus.readinto(samples) or 0) >> 1

    def stop_sampling(self) -> None:
        self.bus.deinit()
