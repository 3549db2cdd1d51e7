"""What a finished alarm detects, measured by replaying faults injected into normal recordings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from motewatch.calibration.alarm_replay import AlarmReplayer
from motewatch.common.array_types import CodeArray, FloatArray
from motewatch.schema.features import Direction
from motewatch.schema.signal import Scale

LEAD_IN_COUNT = 256  # normal values, at the finest time scale, before each injected fault
MAX_HORIZON = 2048  # likewise, for which it lasts
TRIAL_COUNT = 5
MANY_CHANNEL_COUNT = 8  # above it, the horizon and the trials are cut to bound the time
TYPICAL_SIZE = 3  # standard deviations of a step, or the factor on the variation
STEP_SIZES = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 0.75, 1, 1.5, 2, 3, 4, 6, 10, 20, 50)
VARIATION_FACTORS = (1.25, 1.5, 2, 3, 5, 10)
SMOOTHING_COUNT = 64
TONE_FREQUENCY = 0.31  # in cycles per sample; an arbitrary one, which no frame length divides

Injection = Callable[[FloatArray], FloatArray]
"""Maps a channel's normal codes to its codes under a fault."""


@dataclass(frozen=True)
class DelayCurve:
    """The median delay in samples, or infinity, at each size of one kind of fault.

    A size is a step in the channel's unit for `rise` and `fall`, and a factor for `wider` and
    `narrower`. Sizes ascend; those below the largest undetected one are left out.
    """

    sizes: tuple[float, ...]
    delays: tuple[float, ...]
    typical_delay: float  # at TYPICAL_SIZE

    def find_smallest_size(self, max_delay: float) -> tuple[float, float] | None:
        """Return the smallest size that is detected within `max_delay`, with its delay."""
        pairs = zip(self.sizes, self.delays, strict=True)
        return next((pair for pair in pairs if pair[1] <= max_delay), None)


@dataclass(frozen=True)
class ChannelSensitivity:
    deviation: float  # of the normal samples, in the channel's unit
    curves: dict[Direction, DelayCurve]
    stuck_delay: float  # for the channel held at one of its normal values
    tone: DelayCurve | None = None  # for an added sinusoid, by amplitude, if bands are watched


class FaultInjector:
    """Replays faults that start at evenly spaced points of the longest normal segment."""

    def __init__(
        self, replayer: AlarmReplayer, segments: Sequence[CodeArray], scale: Scale, base_shift: int
    ) -> None:
        self.replayer = replayer
        self.scale = scale
        self.base_shift = base_shift
        self.codes = codes = max(segments, key=len)
        reduction = 4 if codes.shape[1] > MANY_CHANNEL_COUNT else 1
        self.onset = min((LEAD_IN_COUNT << base_shift) // reduction, len(codes) // 4)
        self.horizon = min((MAX_HORIZON << base_shift) // reduction**2, len(codes) // 2)
        last_start = len(codes) - self.onset - self.horizon
        self.starts = np.linspace(0, last_start, TRIAL_COUNT if reduction == 1 else 3).astype(int)

    def measure_delay(self, channel: int, inject: Injection) -> float:
        """Return the median delay of a fault, or infinity if most trials miss it."""
        delays: list[float] = []
        for start in self.starts:
            codes = self.codes[start : start + self.onset + self.horizon].copy()
            faulty = inject(codes[self.onset :, channel].astype(float))
            codes[self.onset :, channel] = faulty.round().clip(0, self.scale.top)
            delays.append(self.replayer.measure_delay(codes, self.onset))
            if 2 * delays.count(math.inf) > len(self.starts):
                return math.inf
        return float(np.median(delays))

    def measure_sensitivity(
        self, channel: int, resolution: float, has_bands: bool
    ) -> ChannelSensitivity:
        """Inject steps, changes of variation, a stuck value and tones. `resolution` is in codes."""
        deviation = max(float(self.codes[:, channel].std()), resolution, 1)
        step = self.scale.get_step(channel)
        shifts = [size * deviation for size in STEP_SIZES if size * deviation >= resolution]

        def measure_curve(
            sizes: Sequence[float], typical: float, unit: float, build: Callable[[float], Injection]
        ) -> DelayCurve:
            delays: dict[float, float] = {}
            for size in reversed(sizes):
                delays[size] = self.measure_delay(channel, build(size))
                if delays[size] == math.inf:
                    break
            ascending = sorted(delays)
            return DelayCurve(
                tuple(size * unit for size in ascending),
                tuple(delays[size] for size in ascending),
                delays.get(typical, math.inf),
            )

        def scale_variation(factor: float) -> Injection:
            from scipy.ndimage import uniform_filter1d  # a report needs no SciPy

            def inject(codes: FloatArray) -> FloatArray:
                trend = uniform_filter1d(codes, SMOOTHING_COUNT << self.base_shift)
                return np.asarray(trend + factor * (codes - trend))

            return inject

        def add_tone(amplitude: float) -> Injection:
            angles = math.tau * TONE_FREQUENCY * np.arange(self.horizon)
            return lambda codes: codes + amplitude * np.sin(angles)

        typical_shift = TYPICAL_SIZE * deviation
        curves: dict[Direction, DelayCurve] = {
            "rise": measure_curve(shifts, typical_shift, step, lambda size: lambda x: x + size),
            "fall": measure_curve(shifts, typical_shift, step, lambda size: lambda x: x - size),
            "wider": measure_curve(VARIATION_FACTORS, TYPICAL_SIZE, 1, scale_variation),
            "narrower": measure_curve(
                VARIATION_FACTORS, TYPICAL_SIZE, 1, lambda size: scale_variation(1 / size)
            ),
        }
        stuck_delay = self.measure_delay(channel, lambda codes: np.full_like(codes, codes[0]))
        tone = measure_curve(shifts, typical_shift, step, add_tone) if has_bands else None
        return ChannelSensitivity(deviation * step, curves, stuck_delay, tone)
