"""Snapshots from real rp2 firmware, while it samples."""

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.collector.alarms import load_alarms, load_snapshot
from motewatch.collector.api import Collector
from motewatch.collector.store import Store
from tests.collector.fake_board import wait_until
from tests.specs import LEVEL_ALARM, SENSOR, replace_tables

ADC_PIN = SENSOR["pin"]


@pytest.mark.parametrize("rate_hz", [200, 1000])
def test_snapshot_equals_the_adc_codes(emulated_pico, tmp_path, rate_hz):
    design = api.design(replace_tables(LEVEL_ALARM, sensor=SENSOR | {"rate_hz": rate_hz}))
    codes = np.random.default_rng(0).integers(700, 940, 60_000)
    codes[3 * rate_hz : 4 * rate_hz] += 2000
    board = emulated_pico("1.26.1")
    board.write_files(Bundle([design]).build_files())
    board.power_cycle({ADC_PIN: codes})

    def is_finished():
        return any(
            node.sample > 4 * rate_hz + 400 and node.heartbeat.pages == 0
            for node in collector.nodes
        )

    with Collector([board.port], tmp_path / "a.db", offline_timeout_s=300) as collector:
        wait_until(is_finished, 280)
        missed_count = collector.nodes[0].heartbeat.missed
    with Store(tmp_path / "a.db") as store:
        (alarm,) = load_alarms(store)
        snapshot = load_snapshot(store, alarm, store.load_descriptions()[alarm.event.hash])
    (segment,) = snapshot.segments
    assert segment.end_row == alarm.duration_samples + 256
    expected = codes[alarm.event.sample + segment.first_row :][: len(segment.values)]
    assert np.array_equal(np.round(4095 * segment.values[:, 0]), expected)
    assert missed_count == 0
