"""Measure classifiers from recordings on unseen data: python -m tools.classifier [--seed N]

The fan is Shawn Hymel's (tinyml-example-anomaly-detection), and the office is Candanedo and
Feldheim's (CC BY 4.0). The machines and the drifts are generated.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from scipy.signal import lfilter

import motewatch
from motewatch.common.array_types import FloatArray
from tools.datasets import DATA_DIRECTORY, FAN_RATE_HZ

RUN_COUNT = 20
DRIFT_WINDOW = 16
DRIFT_LENGTH = 200 * DRIFT_WINDOW  # of a recording; the replay is three times as long
MACHINE_LENGTH = 30_000
MACHINE_RATE_HZ = 500

Generator = Callable[[np.random.Generator], FloatArray]


def design_classifier(
    states: Mapping[str, Sequence[FloatArray]],
    window: int | None = None,
    rate_hz: float | None = None,
) -> motewatch.Design:
    return motewatch.design(
        {
            "kind": "classifier",
            "sensor": {"rate_hz": rate_hz},
            "hypothesis": [{"name": name, "recordings": items} for name, items in states.items()],
            "goal": {"window": window} if window else {},
        }
    )


def count_decisions(design: motewatch.Design, readings: FloatArray) -> Counter[Any]:
    return Counter(event.decision for event in motewatch.replay(design, readings))


def measure_error_rate(
    design: motewatch.Design, name: str, recordings: Sequence[FloatArray]
) -> float:
    """Return the fraction of the windows of `recordings` whose decision is not `name`."""
    counts = sum((count_decisions(design, readings) for readings in recordings), Counter())
    return 1 - counts[name] / counts.total()


def measure_fan(window: int | None) -> tuple[motewatch.Design, Counter[str]]:
    """Design on the first halves of two speeds. Count decisions on the rest, and with a weight."""

    def read_rows(name: str) -> FloatArray:
        return np.loadtxt(DATA_DIRECTORY / "fan" / f"{name}.csv", delimiter=",")

    halves = {name: np.array_split(read_rows(name), 2) for name in ("low", "medium")}
    design = design_classifier(
        {name: pair[:1] for name, pair in halves.items()}, window, FAN_RATE_HZ
    )
    totals: Counter[str] = Counter()
    for name, other in permutations(halves):
        unseen = count_decisions(design, halves[name][1])
        weighted = count_decisions(design, read_rows(f"{name}_with_coin"))
        totals.update(correct=unseen[name], unseen=unseen.total(), weighted=weighted.total())
        totals.update(unknown=weighted["unknown"], same=weighted[name], other=weighted[other])
    return design, totals


def generate_noise(rng: np.random.Generator, coefficient: float, length: int) -> FloatArray:
    """Return a stationary autoregression with a standard deviation of 1."""
    innovations = rng.normal(0, np.sqrt(1 - coefficient**2), length)
    return np.asarray(lfilter([1], [1, -coefficient], innovations, zi=rng.normal(size=1))[0])


def generate_drifting_states(
    rng: np.random.Generator, drift: str, size: float, separation: float
) -> Iterator[FloatArray]:
    """Yield two states' readings. A walk's `size` is its standard deviation over one recording."""
    length = 4 * DRIFT_LENGTH
    for offset in (0, separation):
        path = rng.normal(0, DRIFT_LENGTH**-0.5, length).cumsum()
        if drift == "mean, autoregression":
            path = generate_noise(rng, 1 - 2 / DRIFT_LENGTH, length)
        level, noise = offset + size * path, rng.normal(size=length)
        yield np.exp(level) * noise if drift == "log gain, random walk" else level + noise


def measure_drift(
    drift: str, size: float, separation: float, seeds: range, window: int | None
) -> FloatArray:
    """Return the stated risk and the worse state's error of each run that gave a design."""
    results = []
    for seed in seeds:
        states = generate_drifting_states(np.random.default_rng(seed), drift, size, separation)
        parts = {
            name: np.split(rows, [DRIFT_LENGTH]) for name, rows in zip("ab", states, strict=True)
        }
        try:
            design = design_classifier({name: pair[:1] for name, pair in parts.items()}, window)
        except motewatch.PromiseError:
            continue
        errors = [measure_error_rate(design, name, pair[1:]) for name, pair in parts.items()]
        results.append((design.figures["risk"], max(errors)))
    return np.array(results)


def build_machine(
    mean: float = 0, deviation: float = 1, tone_hz: float = 0, coefficient: float = 0
) -> Generator:
    phases = 2 * np.pi * tone_hz / MACHINE_RATE_HZ * np.arange(MACHINE_LENGTH)
    return lambda rng: (
        mean + 2 * np.sin(phases) + deviation * generate_noise(rng, coefficient, MACHINE_LENGTH)
    )


MACHINES = {
    "Means 10 deviations apart": (build_machine(), build_machine(10)),
    "Means 1 deviation apart": (build_machine(), build_machine(1)),
    "The same, autocorrelated (0.9)": tuple(build_machine(k, coefficient=0.9) for k in (0, 1)),
    "Deviations 1 and 1.5": (build_machine(), build_machine(deviation=1.5)),
    "Tones of 47 and 59 Hz": (build_machine(tone_hz=47), build_machine(tone_hz=59)),
}
DRIFTS = (
    ("none", 0, 1.2),
    ("mean, random walk", 0.15, 2),
    ("mean, random walk", 0.5, 3),
    ("mean, autoregression", 0.5, 2),
    ("log gain, random walk", 0.15, 0.9),
)


def read_office_states(name: str) -> dict[str, list[FloatArray]]:
    """Return the light readings of each run of rows in which the office is empty or occupied."""
    path = DATA_DIRECTORY / "occupancy" / f"{name}.txt"
    rows = motewatch.read_log(path, ["Light", "Occupancy"]).values
    runs = np.split(rows, np.flatnonzero(np.diff(rows[:, 1])) + 1)
    states = enumerate(("empty", "occupied"))
    return {state: [run[:, 0] for run in runs if run[0, 1] == label] for label, state in states}


def print_default_window(
    name: str,
    training: Mapping[str, Sequence[FloatArray]],
    unseen: Mapping[str, Sequence[FloatArray]],
    rate_hz: float,
) -> None:
    cells = []
    for window in (None, 1):
        try:
            design = design_classifier(training, window, rate_hz)
        except motewatch.PromiseError:
            cells += ["", "refused", ""]
            continue
        error = max(measure_error_rate(design, state, items) for state, items in unseen.items())
        cells += [design.figures["window"], f"{design.figures['risk']:.1%}", f"{error:.1%}"]
    print_row(name, *cells)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2000, help="the first of the runs' seeds")
    seed = parser.parse_args().seed
    print_row("fan: window", "risk", "correct", "with a weight: unknown", "same speed", "other")
    for window in (None, 200, 64, 16):
        design, totals = measure_fan(window)
        print_row(
            design.figures["window"],
            f"{design.figures['risk']:.1%}",
            f"{totals['correct']} of {totals['unseen']}",
            *(totals[key] for key in ("unknown", "same", "other")),
        )
    print_row("states", "default window", "risk", "error", "window", "risk", "error")
    rng = np.random.default_rng(seed)
    for name, machines in MACHINES.items():
        training, unseen = (
            {state: [generate(rng)] for state, generate in zip("ab", machines, strict=True)}
            for _ in range(2)
        )
        print_default_window(name, training, unseen, MACHINE_RATE_HZ)
    office = map(read_office_states, ("datatraining", "datatest2"))
    print_default_window("An office's light", next(office), next(office), 1 / 60)
    print_row("drift", "separation", "window", "risk holds", "refused", "median risk and error")
    for drift, size, separation in DRIFTS:
        for window in (None, DRIFT_WINDOW):
            runs = measure_drift(drift, size, separation, range(seed, seed + RUN_COUNT), window)
            medians = ", ".join(f"{value:.1%}" for value in np.median(runs, axis=0))
            valid_count, refused_count = (runs[:, 1] <= runs[:, 0]).sum(), RUN_COUNT - len(runs)
            cells = separation, window or "default", valid_count, refused_count, medians
            print_row(f"{drift} of {size}", *cells)


if __name__ == "__main__":
    main()
