"""Cross-validation of an alarm's false-alarm rate. It judges a design, and never changes one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincinv

from motewatch.calibration.alarm_replay import AlarmReplayer
from motewatch.common.array_types import CodeArray
from motewatch.common.errors import PromiseError
from motewatch.common.progress import Progress

FOLD_COUNT = 3
MIN_UNSPLIT_COUNT = 12  # if no segment holds over 1 / this of the data, whole ones are held out
CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class BacktestResult:
    """The alarms on held-out normal data, each as the index of a segment and a row in it."""

    sample_count: int
    alarm_sample_count: int
    false_alarms: tuple[tuple[int, int], ...]

    @property
    def alarm_time_fraction(self) -> float:
        return self.alarm_sample_count / max(self.sample_count, 1)

    @property
    def arl_lower_bound(self) -> float:
        """The average run length that the result confirms, by the exact Poisson limit."""
        return self.sample_count / float(gammaincinv(len(self.false_alarms) + 1, CONFIDENCE_LEVEL))


def run_backtest(
    segments: Sequence[CodeArray],
    fit_alarm: Callable[[list[CodeArray]], AlarmReplayer],
    progress: Progress,
) -> BacktestResult:
    """Design without each third of the data in turn, and replay that third."""
    false_alarms, sample_count, alarm_sample_count = [], 0, 0
    lengths = list(map(len, segments))
    is_split = max(lengths) > sum(lengths) / MIN_UNSPLIT_COUNT
    for fold in range(FOLD_COUNT):
        progress("Backtesting", fold / FOLD_COUNT)
        bounds = [
            np.array([fold, fold + 1]) * len(segment) // FOLD_COUNT
            if is_split
            else (0, len(segment) if index % FOLD_COUNT == fold else 0)
            for index, segment in enumerate(segments)
        ]
        training = [
            part
            for segment, (start, stop) in zip(segments, bounds, strict=True)
            for part in (segment[:start], segment[stop:])
            if len(part)
        ]
        try:
            replayer = fit_alarm(training)
        except PromiseError:  # two thirds of the data support no design, so they confirm nothing
            continue
        sample_count += int(sum(stop - start for start, stop in bounds))
        for index, (start, stop) in enumerate(bounds):
            for onset, end in replayer.find_alarm_intervals(segments[index][start:stop]):
                false_alarms.append((index, int(start) + onset - 1))
                alarm_sample_count += end - onset
    return BacktestResult(sample_count, alarm_sample_count, tuple(sorted(false_alarms)))
