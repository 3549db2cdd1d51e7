"""What `--sleep` refuses, and which files it installs."""

import pytest

from motewatch.boards.battery_life import estimate_battery_life
from motewatch.boards.bundle import Bundle
from motewatch.boards.sleep import SleepError, SleepSettings, check_sleep_support
from motewatch.cli import build_parser
from motewatch.cli.sleep_options import format_battery_estimate, parse_sleep
from motewatch.common.errors import InputError
from tools import soak


@pytest.mark.parametrize(("mode", "rate_hz"), [("light", 20), ("deep", 1)])
def test_rate_above_the_maximum_raises_sleep_error(mode, rate_hz):
    with pytest.raises(SleepError):
        Bundle([soak.design_window_test(rate_hz)], sleep=SleepSettings(mode))


def test_deep_sleep_on_a_pico_raises_sleep_error():
    check_sleep_support("Raspberry Pi Pico W with RP2040", "light")
    with pytest.raises(SleepError):
        check_sleep_support("Raspberry Pi Pico W with RP2040", "deep")


@pytest.mark.parametrize(
    "options",
    [["--check-in", "1h"]]
    + [["--sleep", "light", "--check-in", text] for text in ("1s", "2 days", "9 samples", "", "x")],
)
def test_invalid_check_in_raises_input_error(options):
    with pytest.raises(InputError):
        parse_sleep(build_parser().parse_args(["flash", "a.json", *options]))


def test_only_a_sleeping_node_gets_the_sleep_modules(design):
    assert not any("sleep" in name for name in Bundle([design]).build_files())


def test_estimate_is_the_capacity_over_the_mean_current(design):
    bundle = Bundle([design], sleep=SleepSettings("light"))
    estimate = estimate_battery_life(bundle, "ESP32C3 module with ESP32-C3", has_wifi=True)
    assert estimate.life_days == pytest.approx(2000 / (0.35 + 450 / 3600) / 24, rel=0.01)
    assert f"{estimate.life_days:.0f} days" in format_battery_estimate(estimate)
