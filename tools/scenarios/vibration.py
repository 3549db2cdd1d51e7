"""Machine vibration at 48 kHz, with faults that leave the total power unchanged."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.signal import iirpeak, lfilter

from tools.signals import FloatArray, generate_ar1

RATE_HZ = 48_000
TRAINING_SAMPLE_COUNT = 120_000
TARGET_ARL = 1_000_000
MAX_DELAY = 1500
ADC_CENTER = 2048
ADC_DEVIATION = 150  # the standard deviation, in codes of a 12-bit converter
TONE_POWER_FRACTION = 0.2
IMPACT_POWER_FRACTION = 0.2
IMPACT_PERIOD = 450  # an outer-race defect at 107 Hz
IMPACT_DECAY = 20  # the time constant of an impact's ringing, in samples
TILT_COEFFICIENT = 0.4  # of a first-order high-pass filter: about 7 dB across the spectrum


def generate_white(rng: Generator, count: int) -> FloatArray:
    return rng.normal(size=count)


def generate_colored(rng: Generator, count: int) -> FloatArray:
    """Low-pass noise with a structural resonance."""
    resonance = lfilter(*iirpeak(3000, 4, RATE_HZ), rng.normal(size=count))
    return np.asarray(generate_ar1(rng, count, 0.8) + 2 * resonance)


def generate_tonal(rng: Generator, count: int) -> FloatArray:
    """A shaft and three gear-mesh tones, whose speed and load drift, over weak noise."""
    speed = 1 + 0.002 * generate_ar1(rng, count, 0.9999)
    load = 1 + 0.03 * generate_ar1(rng, count, 0.9998)
    angle = 2 * np.pi * np.cumsum(speed) / RATE_HZ
    tones = ((29.5, 0.3), (1035, 1.0), (2100, 0.6), (4170, 0.2))
    signal = sum(gain * np.sin(hz * angle + rng.uniform(0, 7)) for hz, gain in tones)
    return np.asarray(load * (signal + 0.2 * generate_ar1(rng, count, 0.7)))


def add_tone(rng: Generator, values: FloatArray) -> FloatArray:
    angle = 2 * np.pi * rng.uniform(5000, 20_000) / RATE_HZ * np.arange(len(values))
    return _add_component(values, np.sin(angle), TONE_POWER_FRACTION)


def tilt_spectrum(rng: Generator, values: FloatArray) -> FloatArray:
    return np.asarray(lfilter([1, -TILT_COEFFICIENT], [1], values))


def add_impacts(rng: Generator, values: FloatArray) -> FloatArray:
    impulses = np.zeros(len(values))
    impulses[rng.integers(IMPACT_PERIOD) :: IMPACT_PERIOD] = 1
    time = np.arange(8 * IMPACT_DECAY)
    angle = 2 * np.pi * rng.uniform(5000, 12_000) / RATE_HZ * time
    ringing = lfilter(np.exp(-time / IMPACT_DECAY) * np.sin(angle), [1], impulses)
    return _add_component(values, ringing, IMPACT_POWER_FRACTION)


MACHINES: dict[str, Callable[[Generator, int], FloatArray]] = {
    "white": generate_white,
    "colored": generate_colored,
    "tonal": generate_tonal,
}
FAULTS = {"tone": add_tone, "tilt": tilt_spectrum, "impacts": add_impacts}


def generate_recording(
    rng: Generator, machine: str, count: int, fault: str | None = None, onset: int = 0
) -> FloatArray:
    """Return ADC codes of one of MACHINES, with one of FAULTS from sample `onset`."""
    values = MACHINES[machine](rng, count)
    if fault:
        faulty = FAULTS[fault](rng, values[onset:])
        values[onset:] = faulty * values[onset:].std() / faulty.std()
    # The gain comes from a separate signal, so that it is the same for every recording.
    gain = ADC_DEVIATION / MACHINES[machine](np.random.default_rng(0), 10_000).std()
    return np.asarray((ADC_CENTER + gain * values).round().clip(0, 2 * ADC_CENTER - 1))


def _add_component(values: FloatArray, component: FloatArray, fraction: float) -> FloatArray:
    """Add `component`, scaled to that fraction of the sum's power."""
    gain = np.sqrt(fraction / (1 - fraction)) * values.std() / component.std()
    return np.asarray(values + gain * component)
