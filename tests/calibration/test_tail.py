import numpy as np
import pytest

from motewatch.calibration.tail import TailModel, extrapolate_peak_limit, find_excursion_peaks

EXPECTED_COUNT = 1e-3


def test_peaks_are_the_maxima_between_separators():
    heights = np.array([1, 0, 2, 5, 3, 0, 0, -1, 0, 4.0])
    assert find_excursion_peaks(heights, heights <= 0).tolist() == [1, 5, 4]


@pytest.mark.parametrize("peak_count", [16, 100, 3000])
def test_limit_of_exponential_peaks_holds_on_average_and_is_not_far_too_high(peak_count):
    rng = np.random.default_rng(peak_count)
    limits = np.array(
        [
            extrapolate_peak_limit(peaks, EXPECTED_COUNT, 0, TailModel.EXPONENTIAL)
            for peaks in rng.exponential(size=(1000, peak_count))
        ]
    )
    counts = peak_count * np.exp(-limits)
    assert np.mean(counts > 10 * EXPECTED_COUNT) < 0.1
    assert np.median(limits) < 1.8 * np.log(peak_count / EXPECTED_COUNT)


def test_limit_follows_a_pareto_tail_that_an_exponential_one_would_miss():
    rng, peak_count, index = np.random.default_rng(0), 8000, 4
    limits = np.array(
        [
            extrapolate_peak_limit(peaks, EXPECTED_COUNT, 0, TailModel.UNKNOWN)
            for peaks in rng.pareto(index, size=(200, peak_count))
        ]
    )
    assert np.mean(peak_count * (1 + limits) ** -index > 10 * EXPECTED_COUNT) < 0.1


def test_tied_peaks_give_a_limit_above_them():
    assert extrapolate_peak_limit(np.full(500, 3.0), EXPECTED_COUNT, 1, TailModel.UNKNOWN) > 3.9
