"""A TMP102 thermometer on I2C, as a sensor file. This runs on the board, not on the host.

Wire SDA to GP4, SCL to GP5, V+ to 3V3, and GND and ADD0 to GND. On an ESP32, change the two pins.

    motewatch record --sensor tmp102.py --unit C --rate 1 --seconds 3600 -o fridge.csv
    motewatch design --normal fridge.csv --fault-above 8 --false-alarms 1/year -o fridge.json
    motewatch flash fridge.json --alarm-pin LED
"""

from machine import I2C, Pin

ADDRESS = 0x48
TEMPERATURE_REGISTER = 0  # register address; the chip updates it four times a second
DEGREES_PER_COUNT = 1 / 16

bus = I2C(0, sda=Pin(4), scl=Pin(5), freq=100_000)
buffer = bytearray(2)


def read() -> float:
    """Return degrees Celsius. A loose wire raises OSError, which is reported as a sensor fault."""
    bus.readfrom_mem_into(ADDRESS, TEMPERATURE_REGISTER, buffer)
    counts = buffer[0] << 4 | buffer[1] >> 4  # 12 bits, in two's complement
    if counts >= 2048:
        counts -= 4096
    return counts * DEGREES_PER_COUNT
