from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from motewatch import InputError, minimax
from motewatch.minimax import Interval, Normal, Points, Sensor, estimate

SENSOR = Sensor(-5, 11)
BEACON = minimax.PathLoss(-40, 2.5, 2, ((0, 0), (9, 0), (5, 9)), height=1)
DBM = Sensor(-110, 17, 128)


@pytest.mark.parametrize(
    ("model", "interval", "epsilon", "window"),
    [
        (Normal(sigma=1), (0, 6), 0.7, 1),
        (Normal(sigma=1, gain=-2, offset=9), (0.1, 5.3), 0.37, 4),
        (Normal(mean=3), (0.5, 2), 0.3, 32),
        (minimax.Exponential(), (0.2, 1.5), 0.3, 12),
        (minimax.Scipy("cauchy", "loc"), (0, 6), 1, 1),
    ],
)
def test_risk_is_supremum_over_interval(model, interval, epsilon, window):
    result = estimate(model, Interval(*interval), SENSOR, epsilon=epsilon, window=window)
    centres = result.balls.centres[:, 0]
    boundaries = np.concatenate([centres - epsilon - 1e-8, centres + epsilon + 1e-8])
    points = np.append(boundaries, np.random.default_rng(0).uniform(*interval, 500)).clip(*interval)
    missed = np.abs(points[:, None] - centres) > epsilon + 1e-10
    worst = (
        (result.balls.table.compute_decision_probabilities(points[:, None]) * missed)
        .sum(axis=1)
        .max()
    )
    assert worst <= result.risk <= 1.001 * worst
    assert (
        result.risk_lower_bound
        <= result.risk
        <= min(result.risk_ml, 1.06 * result.risk_lower_bound)
    )


def test_target_risk_gives_minimum_epsilon():
    problem = minimax.Binomial(30), Points(np.arange(41) / 40), Sensor(0, 30, 31)
    result = estimate(*problem, risk=0.1)
    assert result.risk <= 0.1 < estimate(*problem, epsilon=result.epsilon - 1e-6).risk_lower_bound


def simulate_miss_fraction(result, position, draws=40_000):
    distances = np.hypot(np.linalg.norm(np.array(BEACON.receivers) - position, axis=1), 1)
    readings = stats.norm(-40 - 25 * np.log10(distances), 2).rvs((draws, 3), random_state=2)
    missed = np.linalg.norm(result.balls.centres - position, axis=1) > result.epsilon + 1e-9
    table = result.balls.table
    cells = table.find_cells(
        table.observation.statistic.compute_sums(DBM.quantise_values(readings))
    )
    return (table.choices @ missed.astype(float))[cells].mean()


def test_position_risk_matches_lower_bound_and_simulation():
    result = estimate(BEACON, Points(list(np.ndindex(10, 10))), DBM, epsilon=2)
    assert result.risk_lower_bound <= result.risk <= 1.1 * result.risk_lower_bound < result.risk_ml
    assert simulate_miss_fraction(result, result.worst_parameter) == pytest.approx(
        result.risk, abs=0.007
    )


def test_coarse_cells_are_randomised_to_approach_lower_bound():
    sharp = replace(BEACON, sigma=0.3)
    result = estimate(sharp, Points(list(np.ndindex(10, 10))), DBM, epsilon=0)
    assert result.balls.table.randomised
    assert result.risk <= 1.05 * result.risk_lower_bound


def test_region_risk_holds_between_lattice_points():
    result = estimate(Normal(), minimax.Region((0, 4), (1, 2)), SENSOR, epsilon=1.5)
    points = np.random.default_rng(1).uniform([-0.2, 0.9], [4.2, 2.1], (20_000, 2))
    worst = result.balls.compute_miss_probabilities(points.clip([0, 1], [4, 2])).max()
    assert result.risk_lower_bound <= worst <= result.risk <= min(1.03 * worst, result.risk_ml)


def test_oversized_problems_raise_input_error():
    with pytest.raises(InputError, match="subtract an offset"):
        estimate(Normal(sigma=1), Interval(1e9, 1e9 + 6), Sensor(1e9, 1e9 + 6), epsilon=1)
    with pytest.raises(InputError, match="keep at most 1024"):
        Points(np.arange(5000))
    with pytest.raises(InputError, match=r"raise it to 0\.0118"):
        estimate(Normal(sigma=1), Interval(0, 6), SENSOR, epsilon=0.001)
