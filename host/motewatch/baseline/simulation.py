"""Commissions simulated units with the core's estimator, to measure the error that it leaves."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from motewatch.common.array_types import CodeArray, FloatArray
from motewatch.common.jit import load_compiled_kernels
from motewatch.rules.baseline import CHART_CENTER
from motewatch.rules.feature_alarm import CHART_WORD_COUNT
from motewatch.schema.features import MAX_CODE, ZERO_CODE
from motewatch_core.baseline_alarm import LearningAlarm

UNIT_COUNT = 24
GAIN_RANGE = (0.7, 1.5)
# Another unit's vibration drifts in ways that the recorded unit's cannot show.
VIBRATION_DRIFT = 10 ** (0.5 / 20)
QUANTILES = np.array([0.005, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.995])
CHUNK_COUNT = 16
MIN_CHUNK_LENGTH = 16


@dataclass(frozen=True)
class SimulatedSensor:
    """What varies between units. Arrays have an item for each channel.

    Attributes:
        steps: the size of a code, in a unit that the axes of a group share.
        resolutions: the codes in one step of the sensor; 0 for a digital input, which cannot vary.
        axis_groups: the channels that rotate together.
        vibrating_channels: those whose amplitude drifts after commissioning.
    """

    steps: FloatArray
    resolutions: FloatArray
    axis_groups: Sequence[Sequence[int]]
    vibrating_channels: Sequence[int]


@dataclass(frozen=True)
class FeatureSummary:
    """A feature's QUANTILES, standard deviation, mean absolute change, and means in chunks."""

    quantiles: FloatArray
    deviation: float
    change: float
    chunk_means: FloatArray


@dataclass(frozen=True)
class SimulatedUnit:
    """The scatter of a unit's learning period, and its features under the resulting baseline."""

    scatter: int
    features: Mapping[int, FeatureSummary]


class CommissioningSimulator:
    """Turns the recordings into those of other units.

    Args:
        settings: of a `LearningAlarm` with a chart on each feature, centered on ZERO_CODE.
        codes: the normal recordings, joined.
        compared_codes: the part of them on which the features are compared.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        sensor: SimulatedSensor,
        codes: CodeArray,
        compared_codes: CodeArray,
    ) -> None:
        self.sensor, self.codes, self.compared_codes = sensor, codes, compared_codes
        self.means = codes.mean(axis=0)
        self.block_shifts = settings["features"]["block_shifts"]
        self.alarm = LearningAlarm(settings, load_compiled_kernels, len(compared_codes))

    def summarize_design(self) -> dict[int, FeatureSummary]:
        """Return the features of the recorded unit, under the design's own baseline."""
        return self._summarize_features(self.compared_codes, self.alarm.estimator.default)

    def generate_units(self, row_count: int) -> Iterator[SimulatedUnit]:
        """Yield units whose learning periods of `row_count` samples cover the recordings."""
        rng, alarm = np.random.default_rng(0), self.alarm
        starts = np.linspace(0, len(self.codes) - row_count, UNIT_COUNT).astype(int)
        common_gains = rng.permutation(np.geomspace(*GAIN_RANGE, UNIT_COUNT))
        for index, start in enumerate(starts):
            gains = np.full(len(self.means), common_gains[index])
            if index % 2 and len(gains) > 1:
                low, high = np.log(GAIN_RANGE)
                gains = np.exp(rng.uniform(low, high, len(gains)))
            matrix, offsets = self._draw_mounting(gains, rng)
            period = self._transform_codes(self.codes[start : start + row_count], matrix, offsets)
            alarm.relearn_baseline()
            chunk, row = array("H", period.tobytes()), 0
            while row < row_count:
                row = alarm.find_decision(chunk, row, row_count) + 1
            matrix[:, self.sensor.vibrating_channels] *= VIBRATION_DRIFT ** (index % 4 // 2 * 2 - 1)
            codes = self._transform_codes(self.compared_codes, matrix, offsets)
            estimator = alarm.estimator
            yield SimulatedUnit(
                estimator.scatter, self._summarize_features(codes, estimator.baseline)
            )

    def _draw_mounting(
        self, gains: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Return the matrix that maps a centered row, and offsets within one step of the sensor."""
        from scipy.stats import special_ortho_group  # slow to import

        sensor, matrix = self.sensor, np.eye(len(gains))
        for axes in sensor.axis_groups:
            matrix[np.ix_(axes, axes)] = special_ortho_group.rvs(len(axes), random_state=rng)
        gains = np.where(sensor.resolutions > 0, gains, 1)
        matrix *= sensor.steps[:, None] * gains / sensor.steps
        return matrix, self.means + sensor.resolutions * rng.uniform(-0.5, 0.5, len(gains))

    def _transform_codes(
        self, codes: CodeArray, matrix: FloatArray, offsets: FloatArray
    ) -> CodeArray:
        resolutions = np.maximum(self.sensor.resolutions, 1)
        values = (((codes - self.means) @ matrix + offsets) / resolutions).round() * resolutions
        return np.ascontiguousarray(values.round().clip(0, MAX_CODE), np.uint16)

    def _summarize_features(
        self, codes: CodeArray, baseline: array[int]
    ) -> dict[int, FeatureSummary]:
        """Return the features as the pipeline computes them, without their learned offsets."""
        pipeline = self.alarm.pipeline
        self.alarm.apply_baseline(baseline)
        pipeline.reset_state()
        pipeline.extract_features(array("H", codes.tobytes()), 0, len(codes))
        all_values = np.frombuffer(pipeline.values, np.uint16)
        summaries = {}
        records = np.frombuffer(
            self.alarm.charts, np.uint16, self.alarm.chart_count * CHART_WORD_COUNT
        )
        for feature, center in records.reshape(-1, CHART_WORD_COUNT)[:, [0, CHART_CENTER]].tolist():
            start = pipeline.offsets[feature]
            values = all_values[start : start + (len(codes) >> self.block_shifts[feature])]
            offset = center - ZERO_CODE
            chunk_count = min(max(len(values) // MIN_CHUNK_LENGTH, 1), CHUNK_COUNT)
            chunks = values[: len(values) // chunk_count * chunk_count].reshape(chunk_count, -1)
            ordered = np.sort(values)
            quantiles = ordered[(QUANTILES * len(values)).astype(int)].astype(float)
            deviation = float(ordered.clip(quantiles[0], quantiles[-1]).std())
            change = float(np.abs(np.diff(values.astype(np.int32))).mean())
            summaries[feature] = FeatureSummary(
                quantiles - offset, deviation, change, chunks.mean(axis=1) - offset
            )
        return summaries
