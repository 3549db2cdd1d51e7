"""A generated freezer, for the manual's picture and its guide."""

import numpy as np
from numpy.random import Generator

from tools.signals import FloatArray

RATE_HZ = 1 / 60
DAY_SAMPLES = 1440
AMBIENT_CELSIUS, THERMOSTAT_ON_CELSIUS, THERMOSTAT_OFF_CELSIUS = 21.0, -18.0, -21.0
TIME_CONSTANT_SAMPLES = 400
COMPRESSOR_CELSIUS_PER_SAMPLE, HEATER_CELSIUS_PER_SAMPLE = 0.28, 0.4
DEFROST_PERIOD_SAMPLES, DEFROST_SAMPLES = 720, 22
DOOR_OPENINGS_PER_DAY, DOOR_DECAY = 5, 0.75
COUNTS_PER_CELSIUS = 16


def generate_freezer(rng: Generator, sample_count: int, onset: int | None = None) -> FloatArray:
    """Return the air temperature in degrees Celsius, once a minute, at a TMP102's resolution.

    It has thermostat cycles, two defrosts a day and door openings. The compressor stops at
    sample `onset`.
    """
    door_steps = rng.uniform(1, 4, sample_count)
    door_steps *= rng.random(sample_count) < DOOR_OPENINGS_PER_DAY / DAY_SAMPLES
    values = rng.normal(0, 0.05, sample_count)
    cabinet_celsius, door_celsius, is_compressor_on = THERMOSTAT_OFF_CELSIUS, 0.0, False
    for index in range(sample_count):
        if not THERMOSTAT_OFF_CELSIUS < cabinet_celsius < THERMOSTAT_ON_CELSIUS:
            is_compressor_on = cabinet_celsius >= THERMOSTAT_ON_CELSIUS
        cabinet_celsius += (AMBIENT_CELSIUS - cabinet_celsius) / TIME_CONSTANT_SAMPLES
        if (index + DEFROST_PERIOD_SAMPLES // 2) % DEFROST_PERIOD_SAMPLES < DEFROST_SAMPLES:
            cabinet_celsius += HEATER_CELSIUS_PER_SAMPLE
        elif is_compressor_on and (onset is None or index < onset):
            cabinet_celsius -= COMPRESSOR_CELSIUS_PER_SAMPLE
        door_celsius = DOOR_DECAY * door_celsius + door_steps[index]
        values[index] += cabinet_celsius + door_celsius
    return np.round(values * COUNTS_PER_CELSIUS) / COUNTS_PER_CELSIUS
