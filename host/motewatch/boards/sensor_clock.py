"""Measuring a block sensor's true sample rate against the board's crystal."""

import math
from dataclasses import dataclass

TICKS_PERIOD_US = 1 << 30
SIGNIFICANCE_FACTOR = 3  # standard errors
MIN_DEGREES_OF_FREEDOM = 4
RATE_DIGITS = 4


@dataclass
class SensorClock:
    """A least-squares fit of the row count against time, with one intercept for each burst.

    The sums of squares and products about each burst's means are updated as in Welford's method.
    """

    nominal_rate_hz: float
    _burst_period: int = -1
    _ticks_us: int = 0
    _time_s: float = 0
    _burst_point_count: int = 0
    _mean_time_s: float = 0
    _mean_row: float = 0
    _time_squares: float = 0
    _products: float = 0
    _row_squares: float = 0
    _degrees_of_freedom: int = -1

    def add_timestamp(self, burst_period: int, period: int, ticks_us: int) -> None:
        """Record that the burst from `burst_period` had reached `period` at `ticks_us`."""
        self._time_s += (ticks_us - self._ticks_us) % TICKS_PERIOD_US / 1e6
        self._ticks_us = ticks_us
        if burst_period == self._burst_period:
            self._degrees_of_freedom += 1
        else:
            self._burst_period, self._burst_point_count = burst_period, 0
        self._burst_point_count += 1
        time_offset, row_offset = self._time_s - self._mean_time_s, period - self._mean_row
        self._mean_time_s += time_offset / self._burst_point_count
        self._mean_row += row_offset / self._burst_point_count
        weight = 1 - 1 / self._burst_point_count
        self._time_squares += weight * time_offset**2
        self._products += weight * time_offset * row_offset
        self._row_squares += weight * row_offset**2

    def estimate_rate_hz(self) -> float:
        """Return the fitted rate if it differs significantly from the nominal one, or else that."""
        if self._degrees_of_freedom < MIN_DEGREES_OF_FREEDOM or not self._time_squares:
            return self.nominal_rate_hz
        rate_hz = self._products / self._time_squares
        # Counting whole rows has a variance of 1/12, even where the residuals do not show it.
        variance = max(
            (self._row_squares - rate_hz * self._products) / self._degrees_of_freedom, 1 / 12
        )
        margin_hz = SIGNIFICANCE_FACTOR * math.sqrt(variance / self._time_squares)
        if abs(rate_hz - self.nominal_rate_hz) <= margin_hz:
            return self.nominal_rate_hz
        return float(f"{rate_hz:.{RATE_DIGITS}g}")
