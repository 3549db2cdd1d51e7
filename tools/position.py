"""Compare position estimators on a simulated room: python -m tools.position [--seed N] [--rp2040]

The room has the BLE survey's size and noise, and 8 receivers on its walls. Windows are drawn at
each position and replayed through the core, so no code of the certificate takes part.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.spatial import KDTree

import motewatch
from motewatch.boards.bundle import Bundle
from motewatch.common.array_types import FloatArray
from motewatch.common.jit import load_compiled_kernels
from motewatch.schema.signal import Source

WIDTH_M, DEPTH_M = 20, 17
RECEIVERS = [
    (x, y)
    for x in (0, WIDTH_M / 2, WIDTH_M)
    for y in (0, DEPTH_M / 2, DEPTH_M)
    if (x, y) != (WIDTH_M / 2, DEPTH_M / 2)
]
WALL_POSITIONS = [
    (x * WIDTH_M / 4, y * DEPTH_M / 4) for x, y in np.ndindex(5, 5) if {x, y} & {0, 4}
]
# The means of the four receivers' fits to the 2019 survey, which `tools.survey` prints.
POWER_DBM, EXPONENT, SIGMA_DB, HEIGHT_M = -58.6, 2.03, 4.7, 0.63
RISK = 0.1
NEIGHBOUR_COUNTS = (1, 3, 5, 10, 20, 30, 40, 50, 60, 80)
WINDOW_COUNT = 2000  # at each position
SENSOR_CODE = """
from machine import ADC
adc, rows, index = ADC(26), {rows}, -1
def read():
    global index
    adc.read_u16()  # the emulator counts conversions
    index = (index + 1) % len(rows)
    return rows[index]
"""


@dataclass(frozen=True)
class Comparison:
    """Radii in metres at the design's certified risk, and the design's simulated worst case."""

    simulated_risk: float
    epsilon_ml: float
    epsilon_knn: float
    neighbour_count: int


def build_positions(spacing_m: float) -> FloatArray:
    """Return the centres of the room's tiles."""
    axes = (np.arange(spacing_m / 2, side, spacing_m) for side in (WIDTH_M, DEPTH_M))
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)


def build_spec(parameter: dict[str, Any], **goal: Any) -> dict[str, Any]:
    """Return the room's spec. One reading stands for a window, as sigma describes its mean."""
    path_loss = {"power": POWER_DBM, "exponent": EXPONENT, "sigma": SIGMA_DB, "height": HEIGHT_M}
    return {
        "kind": "estimator",
        "sensor": {"range": [-127, 0], "bits": 7, "rate_hz": 2, "unit": "dBm"},
        "model": {"family": "path_loss", "receivers": RECEIVERS} | path_loss,
        "parameter": parameter | {"unit": "m"},
        "goal": {"curve": []} | goal,
    }


def compute_mean_strengths(
    positions: FloatArray, receivers: Sequence[Sequence[float]] = RECEIVERS
) -> FloatArray:
    """Return the mean dBm, of shape (positions, receivers)."""
    distances = np.hypot(np.linalg.norm(positions[:, None] - receivers, axis=2), HEIGHT_M)
    return POWER_DBM - 10 * EXPONENT * np.log10(distances)


def draw_readings(position: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    """Return `count` rows of whole dBm, as a radio reports them."""
    means = compute_mean_strengths(np.reshape(position, (1, 2)))
    return rng.normal(means, SIGMA_DB, (count, len(RECEIVERS))).round()


def measure_miss_fraction(
    design: motewatch.Design, readings: FloatArray, position: FloatArray
) -> float:
    """Return the fraction of the core's estimates whose own radius excludes `position`."""
    events = motewatch.replay(design, readings)
    errors = np.linalg.norm(np.array([event.decision for event in events]) - position, axis=1)
    return float(np.mean(errors > np.array([event.fields["epsilon"] for event in events]) + 1e-9))


def locate_by_neighbours(
    fingerprints: FloatArray, positions: FloatArray, readings: FloatArray
) -> FloatArray:
    """Return the mean position of the k nearest fingerprints, for each k in NEIGHBOUR_COUNTS.

    With the model's means as fingerprints and equal noise, k = 1 is maximum likelihood.
    """
    order = ((fingerprints**2).sum(axis=1) - 2 * readings @ fingerprints.T).argsort(axis=1)
    counts = np.array(NEIGHBOUR_COUNTS)
    sums = positions[order[:, : counts[-1]]].cumsum(axis=1)
    return (sums[:, counts - 1] / counts[:, None]).transpose(1, 0, 2)


def compare_estimators(
    design: motewatch.Design,
    positions: FloatArray,
    map_positions: FloatArray,
    window_count: int,
    rng: np.random.Generator,
) -> Comparison:
    """Simulate each position. Fingerprinting gets a noise-free map, and its best k."""
    load_compiled_kernels("position_kernels")  # no single replay is long enough to select them
    fingerprints = compute_mean_strengths(map_positions)
    miss_fractions, radii = [], []
    for position in positions:
        readings = draw_readings(position, window_count, rng)
        miss_fractions.append(measure_miss_fraction(design, readings, position))
        estimates = locate_by_neighbours(fingerprints, map_positions, readings)
        errors = np.linalg.norm(estimates - position, axis=2)
        radii.append(np.quantile(errors, 1 - design.figures["risk"], axis=1))
    worst_radii = np.max(radii, axis=0)
    # The largest of many estimates is biased upwards, so the worst few are measured afresh.
    simulated_risk = max(
        measure_miss_fraction(design, draw_readings(position, 20 * window_count, rng), position)
        for position in positions[np.argsort(miss_fractions)[-3:]]
    )
    best = int(worst_radii.argmin())
    return Comparison(simulated_risk, worst_radii[0], worst_radii[best], NEIGHBOUR_COUNTS[best])


def measure_outage_risk(
    design: motewatch.Design, positions: FloatArray, missing_count: int, rng: np.random.Generator
) -> float:
    """Return the largest miss fraction over `positions` and the sets of dead receivers."""

    def measure_case(case: tuple[tuple[int, ...], int], count: int) -> float:
        dead, index = case
        readings = draw_readings(positions[index], count, rng)
        readings[:, dead] = np.nan
        return measure_miss_fraction(design, readings, positions[index])

    outages = combinations(range(len(RECEIVERS)), missing_count)
    cases = sorted(
        product(outages, range(len(positions))), key=lambda case: measure_case(case, 400)
    )
    return max(measure_case(case, 5 * WINDOW_COUNT) for case in cases[-5:])


def measure_rp2040(design: motewatch.Design, rng: np.random.Generator) -> tuple[float, int]:
    """Return the emulated seconds awake per estimate, and the whole node's heap bytes."""
    from tools.benchmarks.board import measure_rp2040_heap
    from tools.harness.rp2040.board import EmulatedPico
    from tools.harness.rp2040.monitoring import SYSTEM_CLOCK_HZ

    rows = [draw_readings(point, 1, rng)[0].astype(int).tolist() for point in build_positions(6.0)]
    with TemporaryDirectory() as directory:
        source = Source(file=Path(directory, "radio.py"))
        Path(directory, "radio.py").write_text(SENSOR_CODE.format(rows=rows))
        files = Bundle([design], source).build_files()
        with EmulatedPico(adc_codes={26: [0]}, files=files, model_flash_cache=True) as board:
            first = board.wait_until(lambda status: status.conversion_counts[0] > 1)
            last = board.wait_until(lambda status: status.conversion_counts[0] > 1 + len(rows))
        load = (
            (last.cycle_count - first.cycle_count) / SYSTEM_CLOCK_HZ / (last.time_s - first.time_s)
        )
        return load / design.signal.rate_hz, measure_rp2040_heap(design, source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2000, help="of the replayed readings")
    parser.add_argument("--rp2040", action="store_true", help="also run on the emulated board")
    args = parser.parse_args()
    rng, grid = np.random.default_rng(args.seed), build_positions(1.0)
    region = {"region": [[0, WIDTH_M], [0, DEPTH_M]]}
    boundary_grid = np.array(list(np.ndindex(9, 7))) * [WIDTH_M / 8, DEPTH_M / 6]
    for name, parameter, positions in (
        (f"{len(grid)}, 1 m apart", {"values": grid.tolist()}, grid),
        ("The whole floor", region, boundary_grid),
    ):
        start_s = time.process_time()
        design = motewatch.design(build_spec(parameter, risk=RISK))
        figures, duration_s = design.figures, time.process_time() - start_s
        risk, lower_bound = figures["risk"], figures["risk_lower_bound"]
        print(
            f"{name}: epsilon {figures['epsilon']:g} m, risk {risk:.2%}, lower bound"
            f" {lower_bound:.2%}, ratio {risk / lower_bound:.3f}, designed in {duration_s:.0f} s",
            flush=True,
        )
        if args.rp2040:
            time_s, heap_bytes = measure_rp2040(design, rng)
            print(
                f"  RP2040: {time_s * 1000:.0f} ms per estimate, heap {heap_bytes / 1024:.0f} KiB"
            )
        result = compare_estimators(design, positions, grid, WINDOW_COUNT, rng)
        print(
            f"  replayed {result.simulated_risk:.2%}; maximum likelihood {result.epsilon_ml:.2f} m;"
            f" k-NN {result.epsilon_knn:.2f} m (k = {result.neighbour_count})"
        )
        walls = KDTree(positions).query(WALL_POSITIONS)[1]
        for missing_count, radius in enumerate(figures["epsilon_by_missing_count"][1:], 1):
            outage_risk = measure_outage_risk(design, positions[walls], missing_count, rng)
            print(f"  {missing_count} dead: {radius:g} m, replayed {outage_risk:.1%}", flush=True)


if __name__ == "__main__":
    main()
