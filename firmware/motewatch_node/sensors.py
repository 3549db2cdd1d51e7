"""Opening and stopping sensors. Drivers of block sensors are imported only when they are used."""

import sys

import machine
from micropython import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

block_streams: "list[Any]" = []  # the open ones; this keeps a buffer alive while DMA writes it


def is_block_sensor(settings: "dict[str, Any]") -> bool:
    """Return True if this board reads the sensor in blocks, and False if it polls it."""
    driver = settings.get("driver")
    return bool(driver) and (settings["pin"] is None or sys.platform == "rp2")


def stop_block_sensors() -> None:
    """Stop every block sensor. DMA continues after a soft reset, and would corrupt the heap."""
    while block_streams:
        block_streams[-1].close_sensor()
        block_streams.pop()


def open_sensor(settings: "dict[str, Any]") -> "Any":
    """Return the function that takes one sample of a polled sensor."""
    if settings["pin"] is None:
        return __import__(settings["module"]).read
    reads = [_open_adc(pin) for pin in settings.get("pins") or [settings["pin"]]]
    if len(reads) == 1:
        return reads[0]
    values = [0] * len(reads)

    def read_pins() -> "list[int]":
        for index in range(len(reads)):
            values[index] = reads[index]()
        return values

    return read_pins


def _open_adc(pin: int) -> "Any":
    adc: Any = machine.ADC(machine.Pin(pin))
    if hasattr(adc, "atten"):
        adc.atten(adc.ATTN_11DB)  # an ESP32's widest range, the nearest to an RP2's 0 to 3.3 V
    return adc.read_u16
