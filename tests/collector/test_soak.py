"""tools/soak.py at a small scale: real MicroPython, a real broker, and `collect` as a command."""

import pytest

from motewatch import Decision
from motewatch.collector.events import Event
from tests.runtimes.plugin import require_runtime
from tools import soak
from tools.mosquitto import find_mosquitto


@pytest.fixture
def work_directory(tmp_path, micropython, monkeypatch):
    require_runtime(find_mosquitto)
    monkeypatch.setattr(soak, "TIMEOUT_S", 90)
    return tmp_path


@pytest.mark.virtual_board
def test_store_equals_replay_and_is_published_under_faults(work_directory):
    result = soak.run_fault_soak(work_directory, 3000, 2, 3, seed=1, paced=True)
    assert result.is_consistent, result
    assert result.stored == 3000
    assert result.faults["collector killed"] == 1
    assert result.faults.total() > 10


@pytest.mark.virtual_board
def test_with_overflow_stored_plus_counted_lost_equals_decided(work_directory):
    result = soak.run_fault_soak(work_directory, 3000, 1, 2, seed=1, paced=False)
    assert result.is_consistent, result
    assert result.counted_lost > 0
    assert result.alarms_stored == result.alarms > 0


def test_soak_detects_missing_duplicate_and_unpublished_events():
    replayed = [Decision(8 * number, {"decision": "normal"}) for number in (1, 2, 3, 4)]
    events = [
        Event("", "n", "b", number, "d", "h", 8 * number, '{"decision": "normal"}')
        for number in (1, 1, 3)
    ]
    result = soak.SoakResult(decided=4)
    soak.compare_with_replay(events, replayed, result)
    soak.count_publications(events, soak.Counter([events[0].to_json()]), result)
    assert (result.mismatched, result.unaccounted, result.unpublished) == (1, 2, 1)
    assert not result.is_consistent
