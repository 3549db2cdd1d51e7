"""The law of a window's sum, against simulated readings."""

import numpy as np
import pytest
from scipy import stats

from motewatch import InputError, minimax
from motewatch.minimax.observation import Observation

CASES = {
    "mean, clipped": (minimax.Normal(sigma=1), 0.5, stats.norm(0.5), minimax.Sensor(0, 3, 16)),
    "spread": (minimax.Normal(mean=1), 0.7, stats.norm(1, 0.7), minimax.Sensor(-1, 5, 256)),
    "binomial": (minimax.Binomial(20), 0.3, stats.binom(20, 0.3), minimax.Sensor(0, 20, 21)),
    "ties round up": (minimax.Poisson(), 6.0, stats.poisson(6), minimax.Sensor(0, 14, 8)),
    "exponential": (minimax.Exponential(), 2.0, stats.expon(0, 2), minimax.Sensor(0, 6, 1024)),
    "path loss": (
        minimax.PathLoss(-40, 2, 3, height=6),
        8.0,
        stats.norm(-60, 3),
        minimax.Sensor(-127, 0, 128),
    ),
    "scipy": (
        minimax.Scipy("gamma", "scale", {"a": 3}),
        2.0,
        stats.gamma(3, scale=2),
        minimax.Sensor(0, 12),
    ),
    "histogram": (
        minimax.Histograms((0, 1, 3), ((1, 1), (1, 2))),
        1.0,
        stats.uniform(0, 3),
        minimax.Sensor(0, 3, 64),
    ),
}


@pytest.mark.parametrize("window", [1, 7])
@pytest.mark.parametrize(
    ("model", "parameter", "distribution", "sensor"), CASES.values(), ids=CASES
)
def test_statistic_cdf_matches_simulation(model, parameter, distribution, sensor, window):
    point = np.array([[parameter]])
    observation = Observation.from_parameters(model, sensor, window, point)
    readings = distribution.rvs(40_000 * window, random_state=1)
    sums = np.sort(observation.statistic.compute_sums(sensor.quantise_values(readings)))
    empirical_cdf = np.searchsorted(sums, observation.unit_edges) / len(sums)
    assert observation.compute_statistic_cdf(point, observation.unit_edges, 0)[0] == pytest.approx(
        empirical_cdf, abs=0.01
    )


def test_undefined_parameter_raises_input_error():
    with pytest.raises(InputError, match="no distribution at the parameter -1"):
        minimax.estimate(
            minimax.Exponential(), minimax.Points([-1, 2]), minimax.Sensor(0, 9), epsilon=0
        )
