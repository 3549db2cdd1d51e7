"""Checks of a board's pins whose results depend on its chip and MicroPython build."""

import re

from motewatch.boards.repl import BoardError, Repl
from motewatch.common.errors import InputError

# Linear input range at 11 dB attenuation, from ESP-IDF's ADC documentation.
ADC_RANGES_MV = {
    "ESP32": (150, 2450),
    "ESP32S2": (0, 2500),
    "ESP32S3": (0, 3100),
    "ESP32C3": (0, 2500),
}

# Prints the board's description and the median of 31 calibrated reads, on ESP32 chips only.
_MEASURE_VOLTAGE_CODE = """
import machine, os
if hasattr(machine.ADC, "ATTN_11DB") and hasattr(machine.ADC, "read_uv"):
    adc = machine.ADC(machine.Pin({pin}), atten=machine.ADC.ATTN_11DB)
    print(os.uname().machine, sorted(adc.read_uv() for _ in range(31))[15] // 1000, "mV")
"""


class AlarmPinError(InputError):
    """The alarm pin does not exist on this board, or cannot be an output."""


def check_alarm_pin(repl: Repl, pin: int | str) -> None:
    """Drive `pin` low, or raise AlarmPinError."""
    try:
        repl.run_code(f"import machine; machine.Pin({pin!r}, machine.Pin.OUT, value=0)")
    except BoardError as error:
        if isinstance(pin, int):
            raise AlarmPinError(f"--alarm-pin {pin} is not an output pin: {error}") from None
        raise AlarmPinError(
            f"--alarm-pin {pin}: this board's MicroPython build has no pin with that name (generic"
            " ESP32 builds have none). Give the GPIO number from the board's pinout, such as"
            " --alarm-pin 2"
        ) from None


def check_adc_voltage(repl: Repl, pin: int) -> str | None:
    """Return a warning if `pin` is on an ESP32 and its voltage is outside the ADC's range."""
    try:
        output = repl.run_code(_MEASURE_VOLTAGE_CODE.format(pin=pin))
    except BoardError:  # not an ADC pin, or an uncalibrated chip; sampling reports the former
        return None
    match = re.search(r"with (ESP32(?:[SC]\d)?)\S* (\d+) mV", output.replace("-", ""))
    if not match or match[1] not in ADC_RANGES_MV:
        return None
    chip, voltage_mv = match[1], int(match[2])
    min_mv, max_mv = ADC_RANGES_MV[chip]
    if min_mv < voltage_mv < max_mv:
        return None
    return (
        f"pin {pin} is at {voltage_mv:,} mV, but the {chip}'s ADC is accurate only between {min_mv}"
        f" and {max_mv:,} mV: scale or bias the signal into that range"
    )
