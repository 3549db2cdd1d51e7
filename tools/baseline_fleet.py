"""One `--learn` design on many generated units, and on a real fan whose sensor was remounted.

python -m tools.baseline_fleet [MACHINE...] [--units 20] [--seed 0] [--fan DIRECTORY]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import lfilter
from scipy.stats import special_ortho_group

import motewatch
from motewatch.common.array_types import FloatArray
from motewatch.evaluation import Evaluation
from motewatch.schema.design import Design

VIBRATION_RATE_HZ = 400
# For each harmonic of the shaft, its amplitude on each axis in g.
HARMONICS = np.array([[0.10, 0.06, 0.01], [0.02, 0.01, 0.04], [0.01, 0.02, 0.01]])
TARGET_ARL = 1e6

type Generate = Callable[[np.random.Generator, int, int], FloatArray]
"""Returns that many rows of a machine, which is faulty from the given row."""


def generate_vibration(
    rng: np.random.Generator, speeds_hz: FloatArray, fault_row: int, severity: float
) -> FloatArray:
    """Return three axes with gravity. The fault is an imbalance `severity` times as large."""
    angles = np.cumsum(2 * np.pi * speeds_hz / VIBRATION_RATE_HZ) + rng.uniform(0, 2 * np.pi)
    rows = rng.normal(0, 0.01, (len(angles), 3))
    for order, amplitudes in enumerate(HARMONICS, 1):
        # Resonances turn the direction of each harmonic as the speed changes.
        response = 1 + 0.5 * np.sin(speeds_hz[:, None] / 7 + order * np.arange(3))
        tone = amplitudes * response * np.sin(order * angles[:, None] + np.arange(3))
        tone[fault_row:] *= severity if order == 1 else 1
        rows += tone * speeds_hz[:, None] / 30
    return np.asarray(rows + np.array([0, 0, 1]))


def generate_pump(rng: np.random.Generator, row_count: int, fault_row: int) -> FloatArray:
    """A machine with one speed."""
    return generate_vibration(rng, np.full(row_count, 29.3), fault_row, 1.5)


def generate_blower(
    rng: np.random.Generator, row_count: int, fault_row: int, severity: float = 2
) -> FloatArray:
    """A machine that picks one of three speeds every 20 to 60 s."""
    lengths = rng.integers(20, 60, row_count // (20 * VIBRATION_RATE_HZ) + 1) * VIBRATION_RATE_HZ
    speeds_hz = np.repeat(rng.choice([21.7, 33.1, 47.9], len(lengths)), lengths)
    return generate_vibration(rng, speeds_hz[:row_count].astype(float), fault_row, severity)


def generate_thermometer(rng: np.random.Generator, row_count: int, fault_row: int) -> FloatArray:
    """A level of deviation 0.2 with a time constant of 100 samples. The fault is a rise of 2."""
    innovations = rng.normal(0, 0.2 * (1 - 0.99**2) ** 0.5, row_count + 1000)
    level = lfilter([1], [1, -0.99], innovations)[1000:] + rng.normal(21, 0.05, row_count)
    level += np.interp(np.arange(row_count), [fault_row, fault_row + 1000], [0, 2])
    return np.asarray(level[:, None])


@dataclass(frozen=True)
class Machine:
    """A generator, with the samples of its design's recording and of its learning period."""

    generate: Generate
    rate_hz: float
    training_rows: int
    learning_rows: int
    fault_rows: int
    offset_deviation: float


MACHINES = {
    "pump": Machine(generate_pump, VIBRATION_RATE_HZ, 120_000, 24_000, 8000, 0.2),
    "blower": Machine(generate_blower, VIBRATION_RATE_HZ, 480_000, 24_000, 8000, 0.2),
    "blower-mild": Machine(
        partial(generate_blower, severity=1.5), VIBRATION_RATE_HZ, 480_000, 24_000, 8000, 0.2
    ),
    "thermometer": Machine(generate_thermometer, 1, 86_400, 7200, 3600, 3),
}


def design_machine(machine: Machine, rng: np.random.Generator) -> Design:
    """Return a design from one unit's recording."""
    rows = machine.generate(rng, machine.training_rows, machine.training_rows)
    goal = {
        "false_alarms": f"1/{TARGET_ARL:g} samples",
        "learn": f"{machine.learning_rows} samples",
    }
    spec = {"sensor": {"rate_hz": machine.rate_hz}, "normal": {"recordings": [rows]}, "goal": goal}
    return motewatch.design({"kind": "alarm"} | spec)


def mount_sensor(
    rows: FloatArray, rng: np.random.Generator, offset_deviation: float, has_axis_gains: bool
) -> FloatArray:
    """Return the rows with a random rotation, gain of 0.7 to 1.5, and offset."""
    axis_count = rows.shape[1]
    if axis_count > 1:
        rows = rows @ special_ortho_group.rvs(axis_count, random_state=rng)
    gains = rng.uniform(0.7, 1.5, axis_count if has_axis_gains else 1)
    return rows * gains + rng.normal(0, offset_deviation, axis_count)


def evaluate_units(
    machine: Machine, design: Design, rng: np.random.Generator, unit_count: int, normal_rows: int
) -> Evaluation:
    """Replay units that are normal for `normal_rows` samples and then faulty."""
    result = Evaluation()
    for index in range(unit_count):
        rows = machine.generate(rng, normal_rows + machine.fault_rows, normal_rows)
        rows = mount_sensor(rows, rng, machine.offset_deviation, has_axis_gains=index % 2 == 1)
        result += motewatch.evaluate(design, labelled=[(rows, np.arange(len(rows)) >= normal_rows)])
    return result


def evaluate_fan(directory: Path) -> dict[str, Evaluation]:
    """Design on the first halves of `low` and `medium`; replay a remounting and an added weight."""
    logs = {path.stem: np.loadtxt(path, delimiter=",") for path in directory.glob("*.csv")}
    halves = [logs[name][: len(logs[name]) // 2] for name in ("low", "medium")]
    goal = {"false_alarms": "1/month", "learn": "60s"}
    spec = {"sensor": {"rate_hz": 200}, "normal": {"recordings": halves}, "goal": goal}
    design = motewatch.design({"kind": "alarm"} | spec)
    rows = np.vstack([logs["low"], logs["low_with_coin"]])
    labels = np.arange(len(rows)) >= len(logs["low"])
    return {
        "fan, remounted": motewatch.evaluate(design, normal=[logs["low_deploy"]]),
        "fan, then a weight": motewatch.evaluate(design, labelled=[(rows, labels)]),
    }


def print_result(name: str, result: Evaluation) -> None:
    watched_count = result.normal_sample_count - result.learning_sample_count
    print(
        f"{name}: {result.false_alarm_count} false alarms in {watched_count:,} watched samples,"
        f" {result.alarm_sample_count:,} of them in alarm; {result.rejected_period_count} periods"
        f" rejected; {result.detected_count} of {result.fault_count} faults, median delay"
        f" {result.median_delay_samples}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machines", nargs="*", choices=MACHINES)
    parser.add_argument("--units", type=int, default=20)
    parser.add_argument(
        "--samples", type=int, default=200_000, help="of each unit, before its fault"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fan", type=Path, metavar="DIRECTORY")
    args = parser.parse_args()
    for name, result in evaluate_fan(args.fan).items() if args.fan else ():
        print_result(name, result)
    for name in args.machines or MACHINES:
        machine, rng = MACHINES[name], np.random.default_rng(args.seed)
        design = design_machine(machine, rng)
        print_result(name, evaluate_units(machine, design, rng, args.units, args.samples))


if __name__ == "__main__":
    main()
