"""The registers of each accelerometer, as options of the board's `driver_fifo`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from motewatch.schema.devices import RANGES_G

type RegisterWrites = list[tuple[int, int]]

SETTLING_PERIOD_COUNT = 8  # a LIS3DH's filter takes 7 periods
MIN_SETTLING_MS = 50  # an MPU-6050's clock takes 30 ms


@dataclass(frozen=True)
class Accelerometer:
    """One chip.

    Attributes:
        rates_hz: Its nominal output data rates.
        max_i2c_rate_hz: The highest of them that 400 kHz I2C carries with time to spare.
        default_range_g: The full scale, unless the user gives one.
        compute_scale: Returns the g per count of a 16-bit output, from the full scale.
        build_setup: Returns the writes that select a rate and a full scale.
        fifo: The options that depend on neither. `reset` empties and enables the FIFO. `count` is
            the (register, bytes, mask, count per row) of the fill level, and a level above
            `max_count` is taken for an overflow. `is_burst` reads several rows in one transfer.
    """

    rates_hz: tuple[float, ...]
    max_i2c_rate_hz: float
    default_range_g: int
    compute_scale: Callable[[int], float]
    build_setup: Callable[[float, int], RegisterWrites]
    fifo: dict[str, Any]


_MPU6050_BANDWIDTHS_HZ = (260, 184, 94, 44, 21, 10, 5)  # by DLPF_CFG
_LIS3DH_RATE_CODES = {10: 2, 25: 3, 50: 4, 100: 5, 200: 6, 400: 7, 1344: 9, 5376: 9}
_ADXL345_RATE_CODES = {3200 / 2**halvings: 0x0F - halvings for halvings in range(8, -1, -1)}


def _build_mpu6050_setup(rate_hz: float, range_g: int) -> RegisterWrites:
    filter_code = sum(bandwidth_hz > rate_hz / 2 for bandwidth_hz in _MPU6050_BANDWIDTHS_HZ[:-1])
    base_rate_hz = 1000 if filter_code else 8000
    return [
        (0x6B, 0x01),  # PWR_MGMT_1: awake, clocked by the X gyroscope's PLL
        (0x6C, 0x00),  # PWR_MGMT_2: no axis in standby
        (0x1A, filter_code),  # CONFIG
        (0x19, round(base_rate_hz / rate_hz) - 1),  # SMPLRT_DIV
        (0x1C, RANGES_G.index(range_g) << 3),  # ACCEL_CONFIG
        (0x23, 0x08),  # FIFO_EN: the accelerometer alone
    ]


def _build_lis3dh_setup(rate_hz: float, range_g: int) -> RegisterWrites:
    is_8_bit = rate_hz > 1344
    range_bits = RANGES_G.index(range_g) << 4
    return [
        (0x23, range_bits),  # CTRL_REG4: HR and LPen must never both be set
        (0x20, _LIS3DH_RATE_CODES[round(rate_hz)] << 4 | is_8_bit << 3 | 0x07),  # CTRL_REG1
        (0x21, 0x00),  # CTRL_REG2: no high-pass filter
        (0x23, range_bits | (not is_8_bit) << 3),
        (0x24, 0x40),  # CTRL_REG5: FIFO_EN
    ]


def _build_adxl345_setup(rate_hz: float, range_g: int) -> RegisterWrites:
    return [
        (0x2C, _ADXL345_RATE_CODES[rate_hz]),  # BW_RATE
        (0x31, 0x08 | RANGES_G.index(range_g)),  # DATA_FORMAT: full resolution, right-justified
        (0x2D, 0x08),  # POWER_CTL: measure
    ]


ACCELEROMETERS = {
    "mpu6050": Accelerometer(
        # Any divider works. These are far enough apart that a measured rate identifies its own.
        rates_hz=(10, 20, 25, 40, 50, 100, 125, 200, 250, 500, 1000),
        max_i2c_rate_hz=1000,
        default_range_g=8,
        compute_scale=lambda range_g: range_g / 32768,
        build_setup=_build_mpu6050_setup,
        fifo={
            "addresses": (0x68, 0x69),
            "identity": (0x75, 0x68),
            "reset": [(0x6A, 0x00), (0x6A, 0x04), (0x6A, 0x40)],  # USER_CTRL: off, reset, on
            "count": (0x72, 2, 0xFFFF, 6),
            "max_count": 1008,  # at 1,024 bytes it drops single bytes, and the axes slip
            "data_register": 0x74,
            "is_burst": True,
            "is_big_endian": True,
        },
    ),
    "lis3dh": Accelerometer(
        rates_hz=tuple(_LIS3DH_RATE_CODES),
        max_i2c_rate_hz=1344,
        default_range_g=4,
        compute_scale=lambda range_g: {2: 1, 4: 2, 8: 4, 16: 12}[range_g] / 16_000,
        build_setup=_build_lis3dh_setup,
        fifo={
            "addresses": (0x18, 0x19),
            "identity": (0x0F, 0x33),
            "reset": [(0x2E, 0x00), (0x2E, 0x80)],  # FIFO_CTRL_REG: bypass, stream
            "count": (0x2F, 1, 0x5F, 1),  # FSS, and OVRN_FIFO above it
            "max_count": 30,  # leaves room for a row that arrives before the first is read
            "data_register": 0x80 | 0x28,  # the top bit increments the address on I2C
            "is_burst": True,
            "is_big_endian": False,
        },
    ),
    "adxl345": Accelerometer(
        rates_hz=tuple(_ADXL345_RATE_CODES),
        max_i2c_rate_hz=800,
        default_range_g=16,
        compute_scale=lambda range_g: 1 / 256,
        build_setup=_build_adxl345_setup,
        fifo={
            "addresses": (0x53, 0x1D),
            "identity": (0x00, 0xE5),
            "reset": [(0x38, 0x00), (0x38, 0x80)],  # FIFO_CTL: bypass, stream
            "count": (0x39, 1, 0x3F, 1),
            "max_count": 30,
            "data_register": 0x32,
            "is_burst": False,
            "is_big_endian": False,
        },
    ),
}
