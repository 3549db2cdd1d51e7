from datetime import datetime, timedelta

import numpy as np
import pytest

from motewatch.common.errors import InputError

START = datetime(2027, 1, 4, 23, 58, 0, 400_000)


def format_log(times, name="ms"):
    return f"{name},v\n" + "".join(f"{time},{i % 3}.5\n" for i, time in enumerate(times))


def format_timestamps(period_s, count, form):
    return [(START + timedelta(seconds=period_s * i)).strftime(form) for i in range(count)]


def test_rate_is_robust_to_jitter_pauses_reboots_and_lost_rows(read_content):
    random = np.random.default_rng(1)
    times = np.arange(4000) * 20.0 + random.normal(0, 1.5, 4000)
    times[1000:] += 3.6e6
    times[3000:] -= times[3000]
    assert read_content(format_log(times[random.random(4000) > 0.05])).rate_hz == pytest.approx(
        50, rel=0.005
    )


@pytest.mark.parametrize("rate_hz", [300, 700, 2500])
def test_rate_with_coarse_timestamp_resolution(read_content, rate_hz):
    times = (np.arange(5000) * 1000 / rate_hz).astype(int)
    assert read_content(format_log(times)).rate_hz == pytest.approx(rate_hz, rel=0.002)


@pytest.mark.parametrize(
    ("period_s", "form"),
    [
        (0.1, "%Y-%m-%d %H:%M:%S"),
        (0.25, "%Y-%m-%dT%H:%M:%S.%f+01:00"),
        (10, "%H:%M:%S"),
        (10, "%d/%m/%Y %H:%M"),
        (3600, "%m/%d/%y %I:%M:%S %p"),
        (90_000, "%Y-%m-%d %H:%M:%S"),
        (86_400, "%Y/%m/%d"),
        (0.5, "%M:%S.%f"),
    ],
)
def test_rate_from_timestamp_formats(read_content, period_s, form):
    times = format_timestamps(period_s, 300, form)
    log = read_content(format_log(times, "when"))
    assert log.rate_hz == pytest.approx(1 / period_s, rel=0.01)
    assert log.describe_row(5) == times[5]


@pytest.mark.parametrize(
    ("times", "unit", "rate_hz"),
    [
        (range(0, 5000, 500), "ms", 2),
        (range(1_500_000_000, 1_500_050_000, 5000), "us", 200),
        (["10:01", "10:02", "10:03"], "min", 1 / 60),
        (["10:01", "10:02", "10:03"], "s", 1),
    ],
)
def test_counter_without_unit_gives_no_rate(read_content, times, unit, rate_hz):
    log = read_content(format_log(times, "time"))
    assert log.rate_hz is None
    assert "--time-unit" in log.rate_source
    assert read_content(format_log(times, "time"), time_unit=unit).rate_hz == rate_hz


def test_descending_log_is_reversed(read_content):
    log = read_content("time,v\n10:00:03,4\n10:00:02,3\n10:00:01,2\n10:00:00,1\n")
    assert log.values[:, 0].tolist() == [1, 2, 3, 4]
    assert (log.rate_hz, log.describe_row(0)) == (1, "10:00:00")


def test_time_unit_suffix_does_not_imply_time_column(read_content):
    log = read_content("pulse_us\n580\n590\n570\n600\n")
    assert (log.names, log.rate_hz) == (("pulse_us",), None)


@pytest.mark.parametrize("name", ["cycle time (s)", "response_time_ms", "hours"])
def test_duration_column_does_not_override_timestamps(read_content, name):
    times = format_timestamps(60, 40, "%F %T")
    rows = "".join(f"{time},{12 + i // 7},{i % 3}.5\n" for i, time in enumerate(times))
    assert read_content(f"when,{name},v\n{rows}", "v").rate_hz == 1 / 60


def test_minute_column_beside_hour_column_gives_no_rate(read_content):
    rows = "".join(f"{i // 60},{i % 60},{i % 3}.5\n" for i in range(200))
    assert read_content(f"hour,minute,v\n{rows}", "v").rate_hz is None


def format_on_change_log(times_s, values):
    return "time_s,v\n" + "".join(f"{t},{v}\n" for t, v in zip(times_s, values, strict=True))


@pytest.mark.parametrize("change_probability", [0.03, 0.3, 0.7])
def test_on_change_rows_reproduce_the_polled_signal(read_content, change_probability):
    random = np.random.default_rng(2)
    steps = random.integers(1, 5, 3000) * (random.random(3000) < change_probability)
    polled = np.cumsum(steps) % 5
    rows = np.flatnonzero(np.diff(polled, prepend=-1))
    log = read_content(format_on_change_log(10 * rows, polled[rows]), rate_hz=0.1)
    assert log.is_irregular
    assert log.values[:, 0].tolist() == polled[: rows[-1] + 1].tolist()
    assert log.duration_s == 10 * rows[-1]


def test_irregular_rows_keep_their_duration_with_no_rate(read_content):
    times_s = np.cumsum(np.random.default_rng(3).integers(10, 600, 200))
    log = read_content(format_on_change_log(times_s, np.arange(200) % 7))
    assert (log.is_irregular, log.duration_s) == (True, np.ptp(times_s))
    assert len(log.values) / log.rate_hz == pytest.approx(log.duration_s, rel=0.01)


def test_contradicting_rate_raises_input_error_with_both_rates(read_content):
    text = format_log(range(0, 5000, 500))
    with pytest.raises(InputError, match=r"is 50 Hz.* 2 Hz"):
        read_content(text, rate_hz=50)
    assert read_content(text, hold_rate_hz=50).rate_hz == 2


def test_pauses_and_reboots_start_segments(read_content):
    times_ms = [*range(0, 2000, 100), *range(60_000, 61_000, 100), *range(0, 1500, 100)]
    log = read_content(format_log(times_ms))
    assert [len(segment) for segment in log.segments] == [20, 10, 15]
    assert log.duration_s == pytest.approx(60.9 + 1.5)


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d %b %Y %H:%M:%S"])
def test_duration_spans_months_in_any_date_order(read_content, form):
    log = read_content(format_log(format_timestamps(6 * 3600, 150, form), "when"))
    assert (log.duration_s, len(log.segments)) == (149 * 6 * 3600, 1)


def test_shuffled_rows_are_sorted_by_time(read_content):
    order = np.random.default_rng(4).permutation(50)
    text = "when,v\n" + "".join(f"2027-01-04 10:00:{i:02},{i}.5\n" for i in order)
    assert read_content(text).values[:, 0].tolist() == [i + 0.5 for i in range(50)]
