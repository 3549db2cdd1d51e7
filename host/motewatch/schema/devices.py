"""The built-in block sensors, and the text that names one: `adxl345:sck=2,mosi=3,miso=4,cs=5`."""

import re
from dataclasses import dataclass
from typing import Self

MAX_PIN = 255
I2C_KEYS = ("sda", "scl")
SPI_KEYS = ("sck", "mosi", "miso", "cs")
I2S_KEYS = ("sck", "ws", "sd")
DEFAULT_I2C_PINS = {"sda": 4, "scl": 5}
RANGES_G = (2, 4, 8, 16)
BUSES = {
    "i2s": (I2S_KEYS,),
    "mpu6050": (I2C_KEYS,),
    "lis3dh": (I2C_KEYS, SPI_KEYS),
    "adxl345": (I2C_KEYS, SPI_KEYS),
}
"""For each device, the names of the pins of each bus that it has."""


@dataclass(frozen=True)
class Device:
    """A built-in sensor and its wiring.

    Attributes:
        name: A key of BUSES.
        pins: GPIO numbers by signal name.
        range_g: An accelerometer's full scale; None selects the chip's default here.
        address: The I2C address; None tries both of the chip's.
    """

    name: str
    pins: dict[str, int]
    range_g: int | None = None
    address: int | None = None

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse NAME[:KEY=NUMBER,...], or raise ValueError."""
        name, _, option_text = text.partition(":")
        name = _normalize_name(name)
        if name not in BUSES:
            raise ValueError(f"the device must be one of {', '.join(BUSES)}, got {text!r}")
        options: dict[str, int] = {}
        for option in filter(None, option_text.lower().replace(" ", "").split(",")):
            match = re.fullmatch(r"([a-z]+)=(?:([0-9]{1,3})|0x([0-9a-f]{1,2}))", option)
            if not match or match[1] in options:
                raise ValueError(f"{name}: expected distinct KEY=NUMBER options, got {option!r}")
            options[match[1]] = int(match[2]) if match[2] else int(match[3], 16)
        range_g = address = None
        if name != "i2s":
            range_g = options.pop("range", None)
            address = None if "cs" in options else options.pop("address", None)
            options = options or dict(DEFAULT_I2C_PINS)
        if range_g not in (None, *RANGES_G):
            raise ValueError(f"{name}: range must be 2, 4, 8 or 16 (g), got {range_g}")
        if set(options) not in map(set, BUSES[name]):
            forms = (f"{name}:{','.join(f'{key}=N' for key in keys)}" for keys in BUSES[name])
            raise ValueError(f"give the GPIO numbers as {' or '.join(forms)}; got {text!r}")
        if len(set(options.values())) < len(options) or max(options.values()) > MAX_PIN:
            raise ValueError(f"{name}: pins must be distinct and at most {MAX_PIN}, got {text!r}")
        return cls(name, options, range_g, address)

    @property
    def channel_count(self) -> int:
        return 1 if self.name == "i2s" else 3


def is_device_text(text: str) -> bool:
    """Return True if `text` starts with a device's name, as opposed to being a file's path."""
    return _normalize_name(text.partition(":")[0]) in BUSES


def _normalize_name(name: str) -> str:
    return name.strip().lower().replace("-", "")
