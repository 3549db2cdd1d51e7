"""Calibrate on the 2019 BLE survey and replay the 2020 one: python -m tools.survey [DIRECTORY]

The recordings are from Daniş, Naskali, Cemgil and Ersoy's Position-Annotated BLE RSSI Dataset
(CC0): survey_2019.csv and survey_2020.csv, with the columns x, y and one for each receiver.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import motewatch
from tools.datasets import DATA_DIRECTORY
from tools.position import NEIGHBOUR_COUNTS, locate_by_neighbours

RECEIVERS = {
    "sensor10": (7.00, 7.09),
    "sensor20": (7.25, 11.36),
    "sensor30": (13.14, 12.33),
    "sensor40": (13.01, 5.51),
}
HEIGHT = 1.85 - 1.22  # of the beacon above the receivers
READINGS_PER_POSITION = 200
WINDOW = 10  # divides READINGS_PER_POSITION
RISK = {"risk": 0.1}
CASES = [([name], RISK) for name in RECEIVERS]
CASES += [(list(RECEIVERS), goal) for goal in (RISK, {"epsilon": 8})]


def build_spec(
    data_directory: Path, receivers: Sequence[str], goal: dict[str, float]
) -> dict[str, Any]:
    positions = [RECEIVERS[name] for name in receivers]
    return {
        "kind": "estimator",
        "sensor": {"rate_hz": 2, "unit": "dBm"},
        "model": {"family": "path_loss", "receivers": positions, "height": HEIGHT},
        "survey": {"recordings": data_directory / "survey_2019.csv", "known": ["x", "y"]},
        "logs": {"column": receivers},
        "parameter": {"unit": "m"},
        "goal": goal | {"window": WINDOW, "curve": []},
    }


def compute_miss_fraction(design: motewatch.Design, path: Path) -> float:
    """Return the fraction of estimates on the log at `path` whose error exceeds epsilon."""
    receivers = design.signal.columns
    rows = motewatch.read_log(path, ["x", "y", *receivers]).values
    decisions = [
        decision
        for decision in motewatch.replay(design, rows[:, 2:])
        if decision.decision is not None
    ]
    true_values = rows[[decision.sample - 1 for decision in decisions], :2]
    if len(receivers) == 1:
        true_values = np.linalg.norm(true_values - RECEIVERS[receivers[0]], axis=1, keepdims=True)
    estimates = np.reshape([decision.decision for decision in decisions], true_values.shape)
    return float(
        np.mean(np.linalg.norm(estimates - true_values, axis=1) > design.figures["epsilon"])
    )


def compute_error_quantiles(design: motewatch.Design, data_directory: Path) -> dict[str, float]:
    """Return the error in metres that 90% of the 2020 windows stay within, for each method."""
    rows = {
        year: motewatch.read_log(
            data_directory / f"survey_{year}.csv", ["x", "y", *RECEIVERS]
        ).values
        for year in (2019, 2020)
    }
    surveyed = rows[2019].reshape(-1, READINGS_PER_POSITION, rows[2019].shape[1]).mean(axis=1)
    windows = rows[2020].reshape(-1, WINDOW, rows[2020].shape[1]).mean(axis=1)
    model, grid = design.rule.model, design.rule.parameter.to_parameter_set().build_grid()
    means = np.transpose([model.compute_mean(grid, axis) for axis in range(model.axes)])
    neighbours = locate_by_neighbours(surveyed[:, 2:], surveyed[:, :2], windows[:, 2:])
    estimates = {
        "motewatch": [event.decision for event in motewatch.replay(design, rows[2020][:, 2:])],
        "maximum likelihood": locate_by_neighbours(
            means / model.sigma, grid, windows[:, 2:] / model.sigma
        )[0],
    } | {f"{k}-NN": points for k, points in zip(NEIGHBOUR_COUNTS, neighbours, strict=True)}
    return {
        name: float(np.quantile(np.linalg.norm(points - windows[:, :2], axis=1), 0.9))
        for name, points in estimates.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", nargs="?", type=Path, default=DATA_DIRECTORY / "ble")
    data_directory = parser.parse_args().data_directory
    print(
        "| receivers | epsilon | risk | missed, held out | missed, 2020 | maximum likelihood"
        " | constant answer |"
    )
    print("|---|---|---|---|---|---|---|")
    for receivers, goal in CASES:
        design = motewatch.design(build_spec(data_directory, receivers, goal))
        figures, details = design.figures, design.details
        miss_fractions = figures["risk"], details["left_out"]["missed"]
        ml_summary = f"risk {details['risk_ml']:.1%}"
        if "epsilon_ml" in details:
            ml_summary = f"epsilon {details['epsilon_ml']:g} m"
        cells = [
            f"{fraction:.1%}"
            for fraction in (
                *miss_fractions,
                compute_miss_fraction(design, data_directory / "survey_2020.csv"),
            )
        ]
        cells = [", ".join(receivers), f"{figures['epsilon']:g} m", *cells, ml_summary]
        cells.append(f"{details['epsilon_constant']:g} m")
        print(f"| {' | '.join(cells)} |", flush=True)
    print(design.measured[0])
    for name, error in compute_error_quantiles(design, data_directory).items():
        print(f"{name}: 90% of the 2020 errors are within {error:.1f} m")


if __name__ == "__main__":
    main()
