import numpy as np
import pytest
from scipy.special import expit

from tests.synthesis.alarm.test_from_recordings import design_alarm, list_decisions
from tools.signals import generate_ar1

DAY = 1440
WEEK = 7 * DAY


def generate_solar_panel(rng, count, seasonal_amplitude=0):
    minutes = np.arange(count)
    season = seasonal_amplitude * np.sin(2 * np.pi * minutes / (365 * DAY))
    sun = np.clip(np.sin(2 * np.pi * minutes / DAY) + season, 0, None)
    clearness = expit(1.5 * generate_ar1(rng, count, 0.9993) + generate_ar1(rng, count, 0.9))
    return np.round(900 * sun * clearness + rng.normal(3, 1, count))


def generate_office_light(rng, count):
    minutes = np.arange(count)
    is_on = (minutes % DAY > 480) & (minutes % DAY < 1050) & (minutes // DAY % 7 % 6 > 0)
    return np.round(is_on * rng.normal(400, 30, count) + rng.normal(40, 2, count))


@pytest.mark.parametrize("seed", range(2))
def test_solar_panel_is_quiet_through_the_seasons_and_alarms_when_dead(seed):
    rng = np.random.default_rng(seed)
    samples = generate_solar_panel(rng, 366 * DAY, 0.35)
    design = design_alarm(samples[:WEEK], period=365 * DAY)
    normal_count = len(samples) - 3 * DAY
    samples[normal_count:] = rng.normal(3, 1, 3 * DAY).round()
    [(sample, decision)] = list_decisions(design, samples)
    assert decision == "alarm"
    assert DAY < sample - normal_count < 2.2 * DAY


def test_weekend_that_the_recording_divides_is_normal_and_two_dark_weeks_are_not():
    rng = np.random.default_rng(2)
    samples = generate_office_light(rng, 6 * WEEK)
    design = design_alarm(samples[:WEEK], period=365 * DAY)
    assert "cycle" in {chart.label for chart in design.rule.charts}
    samples[4 * WEEK :] = rng.normal(40, 2, 2 * WEEK).round()
    [(sample, _)] = list_decisions(design, samples)
    assert sample > 4 * WEEK + DAY


def test_tone_of_a_machine_that_rests_at_random_is_no_cycle():
    rng = np.random.default_rng(3)
    is_running = np.repeat(rng.random(30) < 0.7, 1000)
    samples = 100 * is_running * np.sin(np.arange(len(is_running)) * 2 * np.pi / 64)
    design = design_alarm(samples + rng.normal(size=len(samples)), period=100_000)
    assert "cycle" not in {chart.label for chart in design.rule.charts}
