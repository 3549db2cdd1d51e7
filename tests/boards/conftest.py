import numpy as np
import pytest

import motewatch as api
from motewatch.collector.api import collect_one
from tests.specs import LEVEL_ALARM, VARIANCE_TEST, replace_tables


@pytest.fixture(autouse=True)
def short_identify_timeout(monkeypatch):
    """A board without the firmware costs this timeout at each `flash` and `record`."""
    monkeypatch.setattr("motewatch.boards.outbox_drain.IDENTIFY_TIMEOUT_S", 0.8)


@pytest.fixture(scope="session")
def level(tmp_path_factory):
    """The file of an alarm on pin 26 at 1 kHz."""
    path = tmp_path_factory.mktemp("designs") / "level.json"
    api.save(api.design(LEVEL_ALARM), path)
    return path


@pytest.fixture(scope="session")
def variance(tmp_path_factory):
    """The file of a window test on the same pin, with another scale, at 30 Hz."""
    path = tmp_path_factory.mktemp("designs") / "variance.json"
    spec = replace_tables(VARIANCE_TEST, sensor=VARIANCE_TEST["sensor"] | {"rate_hz": 30})
    api.save(api.design(spec), path)
    return path


@pytest.fixture
def readings():
    """A temporary mean shift, with failed reads at the start, the middle and the end."""
    values = np.random.default_rng(0).normal(0.2, 0.05, 3001)
    values[1000:1600] += 0.6
    values[[0, 1200, 2000, 2001, 3000]] = np.nan
    return values


@pytest.fixture
def collect_decisions(tmp_path):
    """Returns each design's decisions, once a board has taken `sample_count` samples."""

    def collect_until(board, sample_count):
        def is_finished(node):
            return node.states and all(state.sample >= sample_count for state in node.states)

        decisions = {}
        for event in collect_one(board.port, tmp_path / "events.db", is_finished, 30):
            if event.design and event.fields.get("event") != "restart":
                decisions.setdefault(event.design, []).append(
                    api.Decision(event.sample, event.fields)
                )
        return decisions

    return collect_until
