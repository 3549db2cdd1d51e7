"""Replay: readings through the core's detector."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.common.jit import select_kernel_loader
from motewatch.playback.detector_config import build_detector_config
from motewatch.schema.design import Design
from motewatch_core import labels
from motewatch_core.detector import Detector
from motewatch_core.integers import BILLION
from motewatch_core.library import SampleDetector, decode_label

CHUNK_ROWS = 1 << 15  # small enough to convert inside the processor's cache


@dataclass(frozen=True, slots=True)
class Decision:
    """A decision or a sensor event, made when `sample` readings had been taken."""

    sample: int
    fields: dict[str, Any]  # as the board sends them

    @property
    def decision(self) -> Any:
        """Such as "alarm", a hypothesis's name or a ball's centre; None for a sensor event."""
        return self.fields.get("decision")


class Player:
    """Runs a design from its initial state, on readings that arrive in chunks.

    Args:
        design: The design to run.
        expected_rows: The total number of readings, if known. Long runs are compiled with numba.
    """

    def __init__(self, design: Design, expected_rows: int = 0) -> None:
        self.signal = design.signal
        config = build_detector_config(design)
        iteration_count = expected_rows * _count_tables(config["step"])
        self.detector = SampleDetector(
            config, CHUNK_ROWS, self._record_outcome, select_kernel_loader(iteration_count)
        )
        self._pending_decisions: list[Decision] = []
        self._get_fields = cache(partial(decode_label, self.detector.labels))

    @property
    def metric_value(self) -> float:
        """The running metric of a design that has one, such as a monitor's estimate of L."""
        return self.detector.algorithm.metric_value / 1000

    def play(self, readings: ArrayLike, gap_rows: Iterable[int] = ()) -> Iterator[Decision]:
        """Process more readings, and yield the resulting decisions and sensor events.

        Args:
            readings: One row per reading, in the user's units. A row with NaN, or with one of the
                design's missing values, is a failed read.
            gap_rows: The ascending indices of the rows that follow a gap in time. No feature
                spans a gap.
        """
        segments = np.split(_convert_to_rows(readings, self.signal.axes), list(gap_rows))
        for index, rows in enumerate(segments):
            if index:
                self.detector.report_gap()
            for start in range(0, len(rows), CHUNK_ROWS):
                self._update_block(rows[start : start + CHUNK_ROWS])
                decisions, self._pending_decisions = self._pending_decisions, []
                yield from decisions

    def _update_block(self, rows: FloatArray) -> None:
        """Do what the detector's `update_block` does, with numpy for the quantization."""
        is_valid = np.isfinite(rows)
        for low, high in self.detector.quantizer.missing_ranges:
            is_valid &= (rows < low) | (rows > high)
        failed_rows = []
        if self.signal.scale.allows_missing:
            rows = np.where(is_valid, rows, np.nan)
        elif not is_valid.all():
            failed_rows = np.flatnonzero(~is_valid.all(axis=1)).tolist()
            rows = np.where(is_valid, rows, 0.0)
        codes = self.signal.scale.quantize_readings(rows)
        start = 0
        for stop in [*failed_rows, len(rows)]:
            if start < stop:
                self.detector.feed(array("H", codes[start:stop].tobytes()), stop - start)
            if stop < len(rows):
                self.detector.report_sensor_fault(labels.NOT_A_NUMBER)
            start = stop + 1

    def _record_outcome(self, detector: Detector, outcome: int) -> None:
        sample = detector.sample_billions * BILLION + detector.sample_count
        self._pending_decisions.append(
            Decision(sample, self._get_fields(outcome, detector.algorithm.metric_value))
        )


def replay(design: Design, readings: ArrayLike) -> list[Decision]:
    """Return the decisions and sensor events that a board would send for `readings`.

    Args:
        design: The design to run, from its initial state.
        readings: One row per reading, in the user's units. A row with NaN is a failed read.

    Raises:
        InputError: The number of columns differs from the design's.
    """
    rows = _convert_to_rows(readings, design.signal.axes)
    return list(Player(design, len(rows)).play(rows))


def _convert_to_rows(readings: ArrayLike, axes: int) -> FloatArray:
    rows = np.asarray(readings, dtype=np.float64)
    if rows.ndim == 1:
        rows = rows[:, None]
    if rows.ndim != 2 or rows.shape[1] != axes:
        raise InputError(
            f"the design takes {axes} value(s) a reading, but the readings have shape {rows.shape}"
        )
    return rows


def _count_tables(settings: dict[str, Any]) -> int:
    if "atoms" in settings:  # a position estimator visits each pair of an atom and a centre
        return len(settings["atoms"]) * len(settings["centres"]) // (20 * settings["window"]) or 1
    if "table_count" in settings:  # a monitor visits each of its tables twice
        return int(2 * settings["table_count"])
    return settings.get("chart_count") or len(settings.get("tables", ())) or 1
