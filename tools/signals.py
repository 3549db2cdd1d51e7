"""Generated signals that break the assumptions of simple alarms. Each has a mean of about 0."""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

FloatArray = NDArray[np.float64]
BURN_IN_COUNT = 2000  # initial samples of an autoregression that are discarded


def generate_student_t(rng: np.random.Generator, count: int) -> FloatArray:
    return rng.standard_t(3, count)


def generate_ar1(rng: np.random.Generator, count: int, a: float) -> FloatArray:
    """Return a unit-variance Gaussian AR(1) series with lag-1 coefficient `a`."""
    noise = rng.normal(0, np.sqrt(1 - a * a), count + BURN_IN_COUNT)
    return np.asarray(lfilter([1], [1, -a], noise)[BURN_IN_COUNT:])


def generate_bursts(rng: np.random.Generator, count: int, length: int) -> FloatArray:
    """Return Gaussian noise whose scale is 5 in 5% of its blocks of `length` samples."""
    is_burst = np.repeat(rng.random(count // length + 1) < 0.05, length)[:count]
    return rng.normal(size=count) * np.where(is_burst, 5, 1)
