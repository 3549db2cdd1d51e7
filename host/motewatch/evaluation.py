"""Scoring of an alarm or a monitor on recordings: false alarms, time in alarm and delay."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammainc, gammaincinv

from motewatch.common.array_types import BoolArray
from motewatch.common.errors import InputError, prefix_errors
from motewatch.playback import Player
from motewatch.recordings.compatibility import conform_log, read_logs_for_signal
from motewatch.recordings.logs import Log, LogOptions
from motewatch.recordings.logs.log import Labels
from motewatch.recordings.recording import Recording
from motewatch.schema.design import Design

CONFIDENCE_LEVEL = 0.95
_DEFAULT_OPTIONS = LogOptions()

type Source = str | PathLike[str] | Log | ArrayLike


@dataclass(frozen=True)
class Alarm:
    """An alarm that is raised when `start` samples have been taken, and cleared at `end`.

    Attributes:
        fields: The fields of its event, such as `channel` and `feature`.
        file: Its recording.
        time: The timestamp or line number at which it was raised.
    """

    start: int
    end: int
    fields: dict[str, Any] = field(default_factory=dict)
    file: str = ""
    time: str = ""


@dataclass(frozen=True)
class Fault:
    """A fault that follows `onset` samples of its recording, and lasts for `sample_count`.

    Attributes:
        alarm: The first alarm that was raised during the fault, or None for a miss.
        was_alarm_active: Whether an earlier alarm was still active at the onset.
    """

    onset: int
    sample_count: int
    alarm: Alarm | None
    was_alarm_active: bool
    file: str = ""
    time: str = ""

    @property
    def delay_samples(self) -> int | None:
        """The number of faulty samples up to the alarm, or None for a miss."""
        return self.alarm.start - self.onset if self.alarm else None


@dataclass(frozen=True)
class Evaluation:
    """A detector's results on recordings. Those of separate recordings add up with `+`.

    Attributes:
        normal_sample_count: The valid samples of normal operation.
        alarm_sample_count: Those in alarm, including the time that an alarm takes to clear.
        false_alarms: The alarms that were raised on a normal sample.
        faults: Every fault, detected or not.
        sensor_fault_count: The `sensor_fault` events, which are neither alarms nor detections.
        learning_sample_count: The normal samples that a `goal.learn` design spent on its baseline.
        rejected_period_count: The learning periods that it rejected.
        unlearned_files: The recordings that ended before it had a baseline, and so went unwatched.
    """

    normal_sample_count: int = 0
    alarm_sample_count: int = 0
    false_alarms: tuple[Alarm, ...] = ()
    faults: tuple[Fault, ...] = ()
    sensor_fault_count: int = 0
    learning_sample_count: int = 0
    rejected_period_count: int = 0
    unlearned_files: tuple[str, ...] = ()

    def __add__(self, other: Self) -> Self:
        return type(self)(*(value + getattr(other, key) for key, value in vars(self).items()))

    @property
    def false_alarm_count(self) -> int:
        return len(self.false_alarms)

    @property
    def alarm_time_fraction(self) -> float:
        """The fraction of the normal samples that were in alarm; 0 if there are none."""
        return self.alarm_sample_count / max(self.normal_sample_count, 1)

    @property
    def fault_count(self) -> int:
        return len(self.faults)

    @property
    def detected_count(self) -> int:
        return sum(fault.alarm is not None for fault in self.faults)

    @property
    def median_delay_samples(self) -> float | None:
        """The median over the detected faults, or None if there are none."""
        delays = [delay for fault in self.faults if (delay := fault.delay_samples)]
        return float(np.median(delays)) if delays else None

    @property
    def confirmed_samples_between_false_alarms(self) -> float:
        """The exact Poisson lower confidence limit of the average run length, at 95%.

        Samples in alarm or in a learning period are left out, since they cannot raise an alarm.
        """
        upper_limit = float(gammaincinv(self.false_alarm_count + 1, CONFIDENCE_LEVEL))
        watched_count = self.normal_sample_count - self.learning_sample_count
        return (watched_count - self.alarm_sample_count) / upper_limit

    def exceeds_target(self, target_arl: float) -> bool:
        """Return True if one false alarm in `target_arl` samples is rejected at the 5% level."""
        count = self.false_alarm_count
        expected_count = (self.normal_sample_count - self.learning_sample_count) / target_arl
        # gammainc(k, m) is the probability that a Poisson count of mean m is at least k.
        return count > 0 and bool(gammainc(count, expected_count) < 1 - CONFIDENCE_LEVEL)


def evaluate(
    design: Design,
    normal: Iterable[Source] = (),
    fault: Iterable[Source] = (),
    labelled: Iterable[Source | tuple[ArrayLike, ArrayLike]] = (),
    *,
    label: str | int | None = None,
    columns: Sequence[str | int] = (),
    options: LogOptions = _DEFAULT_OPTIONS,
) -> Evaluation:
    """Replay recordings through an alarm or a monitor, each from the initial state, and score it.

    A recording is a path, a `Log`, or an array with one column for each channel.

    Args:
        design: An alarm or a monitor.
        normal: Recordings of normal operation.
        fault: Recordings that are faulty from their first sample. Each is one fault.
        labelled: Recordings with labels, in which each run of faulty rows is one fault. An array
            is given as a pair: the readings, and a true value for each faulty row.
        label: The column of labels in the files of `labelled`.
        columns: The columns of files; by default, those that the design was made from.
        options: How to read files.

    Raises:
        InputError: The design is of another kind, or a recording does not match it.
    """
    if design.kind not in ("alarm", "monitor"):
        raise InputError(f"evaluate takes an alarm or a monitor, got kind {design.kind!r}")
    result = Evaluation()
    for role, sources in (("normal", normal), ("fault", fault), ("labelled", labelled)):
        if isinstance(sources, str | PathLike | Log) or getattr(sources, "ndim", 3) < 3:
            raise InputError(f"{role} must be a list of recordings, got {type(sources).__name__}")
        for index, source in enumerate(sources):
            if isinstance(source, str | PathLike):
                label_column = label if role == "labelled" else None
                logs = read_logs_for_signal(
                    design.signal, Path(source), columns, options, label_column
                )
            else:
                log = _convert_to_log(source, role, f"{role} recording {index + 1}")
                logs = [conform_log(design.signal, log)]
            for log in logs:
                result += _evaluate_log(design, log, role)
    return result


def get_target_arl(design: Design) -> float:
    """Return the mean number of samples between false alarms that `design` was made for."""
    certified = design.figures["samples_between_false_alarms"]
    return float(design.details.get("target_samples_between_false_alarms", certified))


def _convert_to_log(source: Any, role: str, name: str) -> Log:
    if isinstance(source, Log):
        return source
    has_labels = role == "labelled" and isinstance(source, tuple) and len(source) == 2
    values = np.asarray(source[0] if has_labels else source, float)
    if values.ndim not in (1, 2) or not len(values):
        raise InputError(f"{name} must have one row for each sample, got shape {values.shape}")
    labels = None
    if has_labels:
        if np.shape(source[1]) != (len(values),):
            raise InputError(f"{name} has {len(values)} rows, and {np.size(source[1])} labels")
        labels = Labels(("0", "1"), np.not_equal(source[1], 0).astype(np.int32))
    return Log(Path(name), (), values.reshape(len(values), -1), labels=labels)


def _evaluate_log(design: Design, log: Log, role: str) -> Evaluation:
    rows = Recording.from_log(log).rows
    if not len(rows):
        raise InputError(f"{log.path}: no row has a reading in every column")
    if role != "labelled":
        is_normal = np.full(len(rows), role == "normal")
        is_fault = ~is_normal
    elif log.labels is None:
        raise InputError(f"{log.path} has no labels; name their column with label")
    else:
        with prefix_errors(log.path):
            is_normal, is_fault = log.labels.normal[rows], log.labels.fault[rows]
        if not (is_normal | is_fault).any():
            raise InputError(f"{log.path}: the column of labels is empty")

    def describe_sample(index: int) -> str:
        return log.describe_row(rows[index])

    alarms: list[Alarm] = []
    event_counts, learning_rows = Counter[str | None](), 0
    for event in Player(design, len(log.values)).play(log.values, log.segment_starts[1:]):
        if event.decision == "alarm":
            time = describe_sample(event.sample - 1)
            alarms.append(Alarm(event.sample, len(rows), event.fields, str(log.path), time))
        elif event.decision == "clear":
            alarms[-1] = replace(alarms[-1], end=event.sample)
        event_counts[name := event.fields.get("event")] += 1
        if name in ("baseline_learning", "baseline_learned"):
            learning_rows = event.sample if name == "baseline_learned" else len(rows)
    result = score_alarms(alarms, is_normal, is_fault, str(log.path), describe_sample)
    is_unlearned = event_counts["baseline_learning"] and not event_counts["baseline_learned"]
    return replace(
        result,
        sensor_fault_count=event_counts["sensor_fault"],
        learning_sample_count=int(np.count_nonzero(is_normal[:learning_rows])),
        rejected_period_count=event_counts["baseline_rejected"],
        unlearned_files=(str(log.path),) if is_unlearned else (),
    )


def score_alarms(
    alarms: Sequence[Alarm],
    is_normal: BoolArray,
    is_fault: BoolArray,
    file: str = "",
    describe_sample: Callable[[int], str] = str,
) -> Evaluation:
    """Score the alarms of one recording, which are in order, against the label of each sample.

    A fault is a run of faulty samples that no normal one interrupts. It is detected by an alarm
    that is raised during it, and not by one that was already active at its onset.
    """
    starts = np.array([alarm.start for alarm in alarms], int)
    faults = []
    for onset, stop in _find_fault_spans(is_normal, is_fault):
        index = int(np.searchsorted(starts, onset, "right"))
        alarm = alarms[index] if index < len(alarms) and starts[index] <= stop else None
        was_active = index > 0 and alarms[index - 1].end > onset
        faults.append(Fault(onset, stop - onset, alarm, was_active, file, describe_sample(onset)))
    return Evaluation(
        normal_sample_count=int(np.count_nonzero(is_normal)),
        alarm_sample_count=sum(int(np.count_nonzero(is_normal[a.start : a.end])) for a in alarms),
        false_alarms=tuple(alarm for alarm in alarms if is_normal[alarm.start - 1]),
        faults=tuple(faults),
    )


def _find_fault_spans(is_normal: BoolArray, is_fault: BoolArray) -> Iterator[tuple[int, int]]:
    """Yield the first index of each fault, and the index after its last."""
    if is_fault.any():
        breaks = np.flatnonzero(np.diff(np.cumsum(is_normal)[is_fault])) + 1
        for indices in np.split(np.flatnonzero(is_fault), breaks):
            yield int(indices[0]), int(indices[-1]) + 1
