"""DMA and an SPI accelerometer on real rp2 firmware."""

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.flashing import flash
from motewatch.boards.recording import record_sensor
from motewatch.schema.signal import Source
from tests.specs import LEVEL_ALARM
from tools.benchmarks.sensors import ADXL345, COUNTS_PER_G, Job, run_job


@pytest.mark.rp2040
@pytest.mark.parametrize(
    ("job", "version"),
    [
        (Job(Source(pins=(28, 26)), 1000, is_vibration=False), "1.25.0"),
        (Job(ADXL345, 1600, is_vibration=True), "1.26.1"),
    ],
    ids=["two pins", "adxl345"],
)
def test_decisions_equal_replay_with_no_missed_sample(job, version):
    result, expected = run_job(job, 0.8, version, training_row_count=4000)
    assert result.decisions == expected != []
    assert result.missed_count == 0


def test_flash_previews_and_starts_the_chosen_pin(emulated_pico):
    design = api.design(LEVEL_ALARM)
    files = Bundle([design]).build_files()
    board = emulated_pico("1.25.0", {26: [4095], 27: [819, 820]}, files=files)
    board.wait_until(lambda status: status.conversion_counts[0] > 10)
    result = flash(board.port, Bundle([design], Source(pins=(27, 26)), channels=[1]))
    assert result.previews[0].observed_range == pytest.approx((819 / 4095, 820 / 4095))
    assert result.missed_count == 0


def test_recording_interrupts_dma_and_is_exact(emulated_pico, tmp_path):
    ramp = np.arange(4096)
    counts = np.column_stack([ramp, -ramp, ramp % 7])
    files = Bundle([api.design(LEVEL_ALARM)]).build_files()
    board = emulated_pico("1.26.1", {26: ramp}, files=files, model_flash_cache=True)
    board.feed_accelerometer(counts, clock_factor=0.97)
    board.wait_until(lambda status: status.conversion_counts[0] > 10)

    result = record_sensor(board.port, Source(pin=26), 500_000, 0.5, tmp_path / "adc.wav")
    segments = api.read_log(tmp_path / "adc.wav").segments
    assert len(segments) == result.segment_count > 1
    assert len(segments[0]) > 30_000
    assert all((np.diff(segment[:, 0] // 16) % 4096 == 1).all() for segment in segments)

    result = record_sensor(board.port, ADXL345, 3200, 0.8, tmp_path / "fifo.csv")
    log = api.read_log(tmp_path / "fifo.csv")
    np.testing.assert_array_equal(log.values, counts[:2560] / COUNTS_PER_G)
    assert log.rate_hz == pytest.approx(0.97 * 3200, rel=0.005)
