"""Datasets split into training and test data: the public recordings, and how to score on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import motewatch
from motewatch.common.units import parse_period
from motewatch.recordings.logs import Log, read_series
from motewatch.recordings.logs.log import Labels
from motewatch.recordings.recording import split_by_label
from tools.signals import FloatArray

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"
DATA_DIRECTORY = SHARED_DIRECTORY / "data"
MAX_ALARM_TIME_FRACTION = 0.01  # above this, a low false-alarm count is meaningless
UNLABELLED, NORMAL, FAULT = -1, 0, 1
MONTH_S = parse_period("1/month").length
MIN_EPISODE_LENGTH = 20  # rows of occupancy
FAN_RATE_HZ = 200
NAB_RATE_HZ = 1 / 300
NAB_TRAINING_COUNT = 2016  # one week
NAB_FAULT_DAYS = (
    ("2013-12-10", "2013-12-12"),
    ("2013-12-15", "2013-12-17"),
    ("2014-01-27", "2014-01-29"),
    ("2014-02-07", "2014-02-09"),
)


@dataclass(frozen=True)
class Dataset:
    """Training recordings, and labelled test recordings.

    Attributes:
        target_arl: The mean number of samples between false alarms.
        normal: The normal training recordings, with one column for each channel.
        faults: The faulty ones, if the fault is known in advance.
        tests: The held-out recordings. The path of one that has a fault is the fault's name.
        spec_overrides: Further keys of the spec.
        max_delays: The largest acceptable median delay in samples, by fault name.
    """

    name: str
    target_arl: float
    normal: list[FloatArray]
    faults: list[FloatArray]
    tests: list[Log]
    spec_overrides: dict[str, Any] = field(default_factory=dict)
    max_delays: dict[str, int] = field(default_factory=dict)

    def design_alarm(self) -> motewatch.Design:
        """Design with motewatch's defaults."""
        spec = {"kind": "alarm", "goal": {"false_alarms": f"1/{self.target_arl:.0f} samples"}}
        if "logs" not in self.spec_overrides:
            spec["normal"] = {"recordings": self.normal}
            if self.faults:
                spec["fault"] = {"recordings": self.faults}
        return motewatch.design(spec | self.spec_overrides)

    def evaluate_motewatch(self) -> motewatch.Evaluation:
        """Design an alarm, and score it on the test recordings."""
        return motewatch.evaluate(self.design_alarm(), labelled=self.tests)


def label_recording(values: FloatArray, labels: ArrayLike, name: str = "fault") -> Log:
    """Return a test recording. `labels` is NORMAL, FAULT or UNLABELLED, for all rows or each."""
    codes = np.broadcast_to(np.asarray(labels, np.int32), len(values))
    return Log(Path(name), (), values.reshape(len(values), -1), labels=Labels(("0", "1"), codes))


def _label_recordings(normal: Iterable[FloatArray], faults: Iterable[FloatArray]) -> list[Log]:
    return [
        *(label_recording(values, NORMAL) for values in normal),
        *(label_recording(values, FAULT) for values in faults),
    ]


def _read_values(paths: Iterable[Path], columns: Sequence[int]) -> list[FloatArray]:
    return [motewatch.read_log(path, columns).values for path in paths]


def _read_fan(names: Iterable[str], columns: Sequence[int] = (1, 2, 3)) -> list[FloatArray]:
    return _read_values((DATA_DIRECTORY / "fan" / f"{name}.csv" for name in names), columns)


def load_fan_weight() -> Dataset:
    """Load three axes of a fan's vibration. Two speeds are normal; an added weight is the fault."""
    halves = [np.array_split(values, 2) for values in _read_fan(["low", "medium"])]
    training, test_normal = map(list, zip(*halves, strict=True))
    weighted = _read_fan(["low_with_coin", "medium_with_coin"])
    pieces = [piece for values in weighted for piece in np.array_split(values, 10)]
    tests = _label_recordings(test_normal, pieces)
    sensor = {"sensor": {"rate_hz": FAN_RATE_HZ}}
    return Dataset("fan_weight", MONTH_S * FAN_RATE_HZ, training, [], tests, sensor)


def load_tennessee_eastman() -> Dataset:
    """Load a simulated plant's 33 variables. Each of 21 faults follows 160 normal rows."""
    directory = DATA_DIRECTORY / "tennessee_eastman"
    normal = [read_series(path)[0] for path in sorted(directory.glob("normal_*.csv"))]
    logs = (
        motewatch.read_log(path, normal[0].names, label="fault")
        for path in sorted(directory.glob("fault_*.csv"))
    )
    tests = [label_recording(log.values, log.labels.fault) for log in logs]
    return Dataset("tennessee_eastman", 1e4, [log.values for log in normal], [], tests)


def load_nab() -> Dataset:
    """Load a machine's temperature. The first week is for training; four windows are faulty."""
    log = motewatch.read_log(DATA_DIRECTORY / "nab" / "machine_temperature.csv")
    days = np.array([log.describe_row(row)[:10] for row in range(len(log.values))])
    is_fault = np.any([(first <= days) & (days <= last) for first, last in NAB_FAULT_DAYS], axis=0)
    test = label_recording(log.values[NAB_TRAINING_COUNT:], is_fault[NAB_TRAINING_COUNT:])
    training, sensor = [log.values[:NAB_TRAINING_COUNT]], {"sensor": {"rate_hz": NAB_RATE_HZ}}
    return Dataset("nab", MONTH_S * NAB_RATE_HZ, training, [], [test], sensor)


def load_ble() -> Dataset:
    """Load BLE signal strength: near is normal, far is the fault; train on 2019, test on 2020."""
    normal, faults, test_normal, test_faults = (
        _read_values(sorted((DATA_DIRECTORY / "ble" / year / side).iterdir()), [4])
        for year in ("2019", "2020")
        for side in ("near", "far")
    )
    return Dataset("ble", 1e6, normal, faults, _label_recordings(test_normal, test_faults))


def load_fan_speed() -> Dataset:
    """Load one axis of a fan's vibration: low speed is normal, medium speed is the fault."""
    names = ["low", "medium", "medium_with_coin", "low_deploy", "low_with_coin"]
    normal, fault, test_fault, *test_normal = _read_fan(names, [1])
    tests = _label_recordings(test_normal, np.array_split(test_fault, 20))
    return Dataset("fan_speed", 1e6, [normal], [fault], tests, {"sensor": {"rate_hz": FAN_RATE_HZ}})


def _load_labelled(
    name: str, patterns: tuple[str, str], column: str, label: str, min_length: int = 1
) -> Dataset:
    """Load the labelled files that match a training and a test pattern, split at each label."""

    def read_recordings(paths: list[Path]) -> tuple[list[FloatArray], list[FloatArray]]:
        parts = [split_by_label(motewatch.read_log(path, [column], label=label)) for path in paths]
        normal = [item for part in parts for whole in part[0] for item in whole.split_segments()]
        faults = [item for part in parts for item in part[1] if len(item) >= min_length]
        return [item.readings for item in normal], [item.readings for item in faults]

    training_paths, test_paths = (sorted((DATA_DIRECTORY / name).glob(glob)) for glob in patterns)
    tests = _label_recordings(*read_recordings(test_paths))
    logs = {"labelled": training_paths, "column": column, "label": label}
    return Dataset(name, 1e6, *read_recordings(training_paths), tests, {"logs": logs})


def load_telosb() -> Dataset:
    """Load labelled TelosB humidity; train on the single-hop network, test on the multi-hop one."""
    return _load_labelled("telosb", ("singlehop*", "multihop*"), "humidity", "label")


def load_occupancy() -> Dataset:
    """Load the light level of an office, with an occupied room as the fault."""
    patterns = ("datatraining*", "datatest*")
    return _load_labelled("occupancy", patterns, "light", "occupancy", MIN_EPISODE_LENGTH)


PUBLIC_DATASETS = {
    "fan_weight": load_fan_weight,
    "tennessee_eastman": load_tennessee_eastman,
    "nab": load_nab,
    "ble": load_ble,
    "fan_speed": load_fan_speed,
    "telosb": load_telosb,
    "occupancy": load_occupancy,
}
