"""The smallest changes that a bank of tables detects, and their delays. Estimated, not proved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from motewatch.common import units
from motewatch.common.array_types import FloatArray
from motewatch.schema.signal import Signal
from motewatch.stats.winsorize import winsorize_samples
from motewatch.tables.scores import DirectionName

MAX_DELAY = 1000  # readings; a change that takes longer counts as undetected
REFERENCE_SIZE = 3.0  # the change whose delay is reported: standard deviations, or a scale factor
CHANGE_SIZES = np.geomspace(0.05, 50, 121)
MEAN_SHIFTS: tuple[DirectionName, ...] = ("rise", "fall")
SCALE_CHANGES: tuple[DirectionName, ...] = ("wider", "narrower")


@dataclass(frozen=True)
class NoiseSample:
    """Feature values of normal operation, to which simulated changes are applied."""

    values: FloatArray
    signal: Signal

    @property
    def centre(self) -> float:
        return float(np.median(self.values))

    @property
    def deviation(self) -> float:
        """The winsorized standard deviation, or half a quantization step if that is larger."""
        return max(float(winsorize_samples(self.values).std()), self.signal.scale.step / 2)

    def apply_change(self, direction: DirectionName, sizes: FloatArray) -> FloatArray:
        """Return a row of values for each size: a shift in standard deviations, or a factor."""
        sizes = sizes[:, None]
        if direction in MEAN_SHIFTS:
            return self.values + (1 if direction == "rise" else -1) * self.deviation * sizes
        factors = sizes if direction == "wider" else 1 / sizes
        if not self.signal.is_spread_sensitive:
            return self.centre + factors * (self.values - self.centre)
        # The values are dispersions already. The second term lets a constant signal start to vary.
        return factors * self.values + np.maximum(factors - 1, 0) * self.signal.scale.step / 4


@dataclass(frozen=True)
class Sensitivity:
    """The result of `estimate_sensitivity`. None marks a change that is not detected.

    Attributes:
        noise: The sample on which it was estimated.
        max_delay: The delay limit, in readings.
        min_sizes: By direction, the smallest size detected within `max_delay`.
        delays: By direction, the delay for a change of REFERENCE_SIZE, in readings.
    """

    noise: NoiseSample
    max_delay: int
    min_sizes: dict[DirectionName, float | None]
    delays: dict[DirectionName, float | None]

    @property
    def primary_delays(self) -> dict[DirectionName, float | None]:
        """The delays of the mean shifts or, if the feature ignores the mean, of "wider"."""
        directions = MEAN_SHIFTS if self.noise.signal.is_mean_sensitive else SCALE_CHANGES[:1]
        return {direction: self.delays[direction] for direction in directions}

    @property
    def min_changes(self) -> dict[DirectionName, float | None]:
        """`min_sizes`, with mean shifts converted to the units of the readings."""
        return {
            direction: size and size * (self.noise.deviation if direction in MEAN_SHIFTS else 1)
            for direction, size in self.min_sizes.items()
        }

    def to_details(self) -> dict[str, Any]:
        """Return the keys of `--json`."""
        delays = list(self.primary_delays.values())
        max_delay = max(filter(None, delays)) if all(delays) else None
        return {"delay": max_delay, "smallest_change": self.min_changes, "delays": self.delays}


def estimate_delays(
    scores: Sequence[FloatArray], threshold_nats: float, values: FloatArray, signal: Signal
) -> FloatArray:
    """Estimate CUSUM delays as block * ceil(threshold / mean score of the best table).

    Args:
        scores: Each table's score at every code, in nats.
        threshold_nats: The CUSUM threshold.
        values: One row of feature values for each change.
        signal: The input, which defines the codes and the block length.

    Returns:
        The delay of each change in readings; astronomically large if no mean score is positive.
    """
    codes = signal.feature_scale.quantize_readings(values.reshape(-1, 1)).reshape(values.shape)
    mean_scores = np.max([table[codes].mean(axis=1) for table in scores], axis=0)
    return np.asarray(signal.block * np.ceil(threshold_nats / np.maximum(mean_scores, 1e-300)))


def estimate_sensitivity(
    scores: Sequence[FloatArray],
    threshold_nats: float,
    noise: NoiseSample,
    max_delay: int = MAX_DELAY,
) -> Sensitivity:
    """Apply `estimate_delays` to `noise` after each of CHANGE_SIZES, in each direction.

    Args:
        scores: Each table's score at every code, in nats.
        threshold_nats: The CUSUM threshold.
        noise: Feature values of normal operation.
        max_delay: The longest delay that counts as a detection, in readings.
    """
    min_sizes: dict[DirectionName, float | None] = {}
    reference_delays: dict[DirectionName, float | None] = {}
    for direction in (MEAN_SHIFTS if noise.signal.is_mean_sensitive else ()) + SCALE_CHANGES:
        sizes = CHANGE_SIZES if direction in MEAN_SHIFTS else 1 + CHANGE_SIZES
        values = noise.apply_change(direction, np.append(sizes, REFERENCE_SIZE))
        delays = estimate_delays(scores, threshold_nats, values, noise.signal)
        detected_sizes = sizes[delays[:-1] <= max_delay]
        min_sizes[direction] = float(detected_sizes[0]) if len(detected_sizes) else None
        reference_delays[direction] = float(delays[-1]) if delays[-1] < 1e9 else None
    return Sensitivity(noise, max_delay, min_sizes, reference_delays)


def describe_sensitivity(sensitivity: Sensitivity) -> str:
    """Format the smallest detected changes and the primary delays as sentences."""
    signal = sensitivity.noise.signal
    unit = f" {signal.unit}" if signal.unit else ""
    changes = []
    for direction, size in sensitivity.min_sizes.items():
        if size and direction in MEAN_SHIFTS:
            shift = units.format_approximately(size * sensitivity.noise.deviation)
            deviations = f"{units.format_approximately(size)} standard deviations"
            changes.append(f"a {direction} of {shift}{unit} ({deviations})")
        elif size:
            changes.append(f"a spread {units.format_approximately(size)} times {direction}")
    limit = units.format_readings(sensitivity.max_delay, signal.rate_hz)
    text = f"The smallest changes that it detects within {limit}: {'; '.join(changes) or 'none'}."
    for direction, delay in sensitivity.primary_delays.items():
        is_shift = direction in MEAN_SHIFTS
        text += f" A {direction} of 3 standard deviations" if is_shift else " A tripled spread"
        duration = delay and units.format_readings(delay, signal.rate_hz)
        text += f" takes about {duration}." if delay else " is not detected."
    return text
