import pytest

from motewatch.transport.clock_sync import ClockSyncPoint, convert_to_unix_time

WEEK_S = 7 * 86_400
BOOT_TIME = 1.8e9


def test_crystal_drift_is_corrected():
    def create_sync_point(seconds):
        return ClockSyncPoint(seconds * (1 + 50e-6), BOOT_TIME + seconds)

    assert convert_to_unix_time(
        create_sync_point(3600).uptime_s, create_sync_point(5), create_sync_point(WEEK_S)
    ) == pytest.approx(BOOT_TIME + 3600, abs=1e-3)


def test_host_clock_step_is_not_treated_as_drift():
    first, latest = (
        ClockSyncPoint(5, BOOT_TIME + 5 - 86_400),
        ClockSyncPoint(WEEK_S, BOOT_TIME + WEEK_S),
    )
    assert convert_to_unix_time(3600, first, latest) == pytest.approx(BOOT_TIME + 3600, abs=1e-3)
