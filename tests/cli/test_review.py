import sys

import numpy as np
import pytest

from motewatch.collector.store import Store
from tools.fleet_store import add_node


@pytest.fixture
def db(tmp_path):
    """The alarms have the ids 1, 3 and 4. The last has no snapshot."""
    with Store(tmp_path / "events.db", write=True) as store:
        add_node(store, "a", [(1000, 1300), (9000, None)])
        add_node(store, "b", [(500, 600)], has_snapshots=False)
    return store.path


@pytest.fixture
def get_verdicts(motewatch, db):
    return lambda: [alarm["verdict"] for alarm in motewatch("review", "--db", db, "--json").objects]


def test_alarms_are_listed_with_id_and_duration(motewatch, db):
    alarms = motewatch("review", "--db", db, "--json").objects
    assert [(alarm["id"], alarm["end_sample"], bool(alarm["snapshot"])) for alarm in alarms] == [
        (1, 1300, True),
        (3, None, True),
        (4, 600, False),
    ]
    assert motewatch("review", "--db", db, "--node", "a", "--last", 1, "--json").objects == [
        alarms[1]
    ]
    sparkline = motewatch("review", "--db", db).out.splitlines()[2]
    before, after = sparkline.strip().split("|")
    assert max(before[:10]) < min(after[:10])


def test_snapshot_is_shown_in_the_design_units(motewatch, db):
    (alarm,) = motewatch("review", "--db", db, "--event", 1, "--json").objects
    (segment,) = alarm["snapshot"]["segments"]
    values = np.array(segment["values"])
    assert (segment["first_row"], values.shape) == (-512, (940, 2))
    assert np.allclose(values[:400].mean(axis=0), [2, 3], atol=0.02)
    assert np.allclose(values[512:700].mean(axis=0), [2, 5], atol=0.03)
    text = motewatch("review", "--db", db, "--event", 1).out
    assert text.index("pressure (bar)") < text.index("current (A)")


def test_verdicts_are_recorded_changed_and_withdrawn(motewatch, db, get_verdicts):
    motewatch("review", "--db", db, "--event", 1, "--event", 4, "--verdict", "true")
    assert get_verdicts() == [True, None, True]
    motewatch("review", "--db", db, "--verdict", "false")
    assert get_verdicts() == [True, False, True]
    motewatch("review", "--db", db, "--event", 1, "--verdict", "false")
    motewatch("review", "--db", db, "--event", 4, "--verdict", "none")
    assert get_verdicts() == [False, False, None]


@pytest.mark.parametrize("event_id", [2, 99])
def test_id_of_no_alarm_records_nothing(motewatch, db, get_verdicts, event_id):
    result = motewatch("review", "--db", db, "--event", 1, event_id, "--verdict", "true")
    assert (result.status, f"--event {event_id}" in result.err) == (2, True)
    assert get_verdicts() == [None, None, None]


def test_terminal_asks_for_each_verdict(motewatch, db, get_verdicts, monkeypatch):
    responses = iter(["f", "what", "", "TRUE"])
    with monkeypatch.context() as patch:
        patch.setattr("builtins.input", lambda prompt: next(responses))
        for stream in (sys.stdin, sys.stdout):
            patch.setattr(stream, "isatty", lambda: True)
        assert motewatch("review", "--db", db).status == 0
    assert get_verdicts() == [False, None, True]
