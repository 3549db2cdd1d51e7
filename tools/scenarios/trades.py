"""Signal generators from eleven trades, with the delay that each fault allows.

A generator takes a random generator, a Boolean fault mask with one item per sample, and the fault's
name. Each delay limit is about twice the delay of a rule written for that signal alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import lfilter

from tools.signals import FloatArray, generate_ar1

Mask = NDArray[np.bool_]
MONTH_S = 2_630_000
YEAR_MINUTES = 525_600


@dataclass(frozen=True)
class Scenario:
    generate: Callable[[Generator, Mask, str | None], FloatArray]
    rate_hz: float
    training_sample_count: int
    target_arl: int  # mean number of samples between false alarms
    max_delays: dict[str, int]  # largest acceptable median delay in samples, by fault name
    spec_overrides: dict[str, object] = field(default_factory=dict)


def generate_cycle(rng: Generator, count: int, period: float) -> FloatArray:
    return np.sin(2 * np.pi * (np.arange(count) / period + rng.random()))


def generate_states(rng: Generator, count: int, state_count: int, mean_dwell: int) -> NDArray:
    """Return state indices that are redrawn after geometric dwell times."""
    segment_indices = np.cumsum(rng.random(count) < 1 / mean_dwell)
    return rng.integers(state_count, size=segment_indices[-1] + 1)[segment_indices]


def generate_geiger_counter(rng: Generator, mask: Mask, fault: str | None) -> FloatArray:
    """Poisson counts per second. A source triples the rate; a failing tube gives a tenth."""
    rate = np.where(mask, 1.2 if fault == "source" else 0.04, 0.4)
    return rng.poisson(rate).astype(float)


def generate_water_meter(rng: Generator, mask: Mask, fault: str | None) -> FloatArray:
    """Litres per minute: zero, except for draws of a few minutes. A leak adds 0.4."""
    count = len(mask)
    flow = np.zeros(count + 60)
    for start in np.flatnonzero(rng.random(count) < 1 / 45):
        flow[start : start + min(rng.geometric(1 / 3), 60)] += rng.uniform(2, 9)
    return np.round(flow[:count] * (1 + 0.03 * rng.normal(size=count)) + 0.4 * mask, 1)


def generate_grid_frequency(rng: Generator, mask: Mask, fault: str | None) -> FloatArray:
    """Mains frequency in hertz. The faults are a 0.2 Hz drop and a 15 mHz oscillation."""
    count = len(mask)
    values = 50 + 0.02 * generate_ar1(rng, count, 0.995) + 0.001 * rng.normal(size=count)
    change = -0.2 if fault == "generator_trip" else 0.015 * generate_cycle(rng, count, 7.3)
    return np.round(values + change * mask, 3)


def generate_battery_pack(rng: Generator, mask: Mask, fault: str | None) -> FloatArray:
    """Four cell voltages that follow one charge cycle. A weak cell sags by 15 mV."""
    count = len(mask)
    charge = 0.3 * generate_cycle(rng, count, 1440) + 0.03 * generate_ar1(rng, count, 0.9)
    values = 3.7 + charge[:, None] * [1, 1.02, 0.97, 1.01] + 0.002 * rng.normal(size=(count, 4))
    values[mask, 2] -= 0.015
    return np.round(values, 3)


def generate_bridge_strain(rng: Generator, mask: Mask, fault: str | None) -> FloatArray:
    """Microstrain with thermal drift and one-sample vehicle peaks. A crack adds a step of 25."""
    count = len(mask)
    thermal = 40 * generate_cycle(rng, count, 8640) + 20 * generate_ar1(rng, count, 0.9999)
    vehicles = (rng.random(count) < 0.02) * rng.exponential(30, count)
    return thermal + vehicles + rng.normal(size=count) + 25 * mask


def generate_kiln(rng: Generator, mask: Mask, fault: str | None) -> FloatArray:
    """A controlled temperature with a damped resonance. Hunting adds a 6 degree oscillation."""
    count = len(mask)
    error = lfilter([0.15], [1, -1.75, 0.81], rng.normal(size=count + 200))[200:]
    change = 6 * generate_cycle(rng, count, 27) if fault == "hunting" else -0.05 * np.cumsum(mask)
    return np.round((900 + error + 0.2 * rng.normal(size=count) + change * mask) * 4) / 4


def generate_sump_level(rng: Generator, mask: Mask, fault: str | None) -> FloatArray:
    """A sump that fills to 60 cm at a varying rate and is then emptied. The pump fails."""
    count = len(mask)
    volume = np.cumsum(0.4 * np.exp(0.3 * generate_ar1(rng, count, 0.998))) + 40 * rng.random()
    level = 20 + volume % 40
    if mask.any():
        onset = int(mask.argmax())
        level[onset:] = np.minimum(level[onset] + volume[onset:] - volume[onset], 150)
    return np.round(level + 0.3 * rng.normal(size=count), 1)


def generate_anemometer(rng: Generator, mask: Mask, fault: str | None) -> FloatArray:
    """Gusty Rayleigh-distributed wind speed. Icing slows the cups to a twentieth."""
    count = len(mask)
    speed = 4 * np.hypot(generate_ar1(rng, count, 0.98), generate_ar1(rng, count, 0.98))
    speed *= np.exp(0.15 * rng.normal(size=count))
    return np.round(speed * np.where(mask, 0.05, 1), 1)


def generate_spindle_speed(rng: Generator, mask: Mask, fault: str | None) -> FloatArray:
    """A spindle that ramps between three set speeds. A slipping belt gives 2,550 rpm."""
    count = len(mask)
    target = np.array([0.0, 1500, 3000])[generate_states(rng, count, 3, 300)]
    target[mask] = 2550
    speed = lfilter([0.5], [1, -0.5], target, zi=[0.5 * target[0]])[0]
    return np.round(speed * (1 + 0.004 * rng.normal(size=count)))


def generate_greenhouse(rng: Generator, mask: Mask, fault: str | None) -> FloatArray:
    """Temperature, humidity and CO2 in their own units. A stuck valve adds 8 ppm a minute."""
    count = len(mask)
    temperature = 22 + 4 * generate_cycle(rng, count, 1440) + generate_ar1(rng, count, 0.998)
    humidity = 70 - 3 * (temperature - 22) + 3 * generate_ar1(rng, count, 0.99)
    carbon_dioxide = 700 + 60 * generate_ar1(rng, count, 0.98) + 8 * np.cumsum(mask)
    values = np.column_stack([temperature, humidity, np.minimum(carbon_dioxide, 5000)])
    return values + [0.05, 0.4, 10] * rng.normal(size=values.shape)


def generate_packet_latency(rng: Generator, mask: Mask, fault: str | None) -> FloatArray:
    """Round-trip time in milliseconds with a Pareto tail. Congestion adds 6 ms."""
    return 12 + 3 * rng.pareto(1.5, len(mask)) + 6 * mask


TRADE_SCENARIOS = {
    "geiger_counter": Scenario(
        generate_geiger_counter, 1, 20_000, 604_800, {"source": 70, "failing_tube": 130}
    ),
    "water_meter": Scenario(generate_water_meter, 1 / 60, 20_160, YEAR_MINUTES, {"leak": 100}),
    "grid_frequency": Scenario(
        generate_grid_frequency, 1, 43_200, MONTH_S, {"generator_trip": 5, "oscillation": 40}
    ),
    "battery_pack": Scenario(generate_battery_pack, 1 / 60, 10_080, YEAR_MINUTES, {"weak_cell": 8}),
    "bridge_strain": Scenario(generate_bridge_strain, 0.1, 60_480, 1_000_000, {"crack": 20}),
    "kiln": Scenario(generate_kiln, 0.1, 8640, 263_000, {"hunting": 60, "element_failure": 220}),
    "sump_level": Scenario(generate_sump_level, 1 / 60, 10_080, YEAR_MINUTES, {"dead_pump": 130}),
    "anemometer": Scenario(generate_anemometer, 1 / 60, 20_160, YEAR_MINUTES, {"icing": 150}),
    "spindle_speed": Scenario(generate_spindle_speed, 10, 36_000, 1_000_000, {"belt_slip": 30}),
    "greenhouse": Scenario(generate_greenhouse, 1 / 60, 10_080, YEAR_MINUTES, {"stuck_valve": 110}),
    "packet_latency": Scenario(generate_packet_latency, 1, 20_000, 604_800, {"congestion": 30}),
}
