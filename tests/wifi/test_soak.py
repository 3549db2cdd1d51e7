"""tools/wifi_soak.py at a small scale."""

import pytest

from tools import soak, wifi_soak

pytestmark = pytest.mark.virtual_board


@pytest.fixture(autouse=True)
def short_timeout(monkeypatch, micropython):
    monkeypatch.setattr(soak, "TIMEOUT_S", 60)


def test_store_equals_replay_through_each_fault(tmp_path):
    result = wifi_soak.run_fault_soak(tmp_path, 3000, 2, len(wifi_soak.FAULTS), seed=1)
    assert result.is_consistent, result
    assert (result.stored, result.missed_samples) == (3000, 0)
    assert set(result.faults) == set(wifi_soak.FAULTS)


def test_soak_counts_samples_that_a_blocking_network_step_misses(tmp_path, monkeypatch):
    blocking_login = """
def start_session(self, start_session=WifiProtocol._start_session):
    clock.real.sleep_ms(1100)
    start_session(self)
WifiProtocol._start_session = start_session
"""
    script = wifi_soak.BLOCKING_METER_SCRIPT + blocking_login
    monkeypatch.setattr(wifi_soak, "BLOCKING_METER_SCRIPT", script)
    assert wifi_soak.run_fault_soak(tmp_path, 300, 1, 0, seed=1).missed_samples > 1000


def test_fleet_is_stored_exactly_once(tmp_path):
    result = wifi_soak.run_fleet_load(tmp_path, 50, 500, 1)
    assert (result.stored, result.mismatched_nodes, result.other_events) == (500, 0, 0)
