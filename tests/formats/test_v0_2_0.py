"""The files of release 0.2.0 keep working.

These tests use only the documented API and commands. Never edit the fixtures in v0_2_0/.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.collector.api import collect_one
from motewatch.schema.signal import Source
from motewatch_core import load_detector
from tests.formats.v0_2_0.signals import SAMPLE_COUNT, generate_samples

FIXTURES = Path(__file__).parent / "v0_2_0"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
LIBRARY = json.loads((FIXTURES / "library.json").read_text())
LISTINGS = json.loads((FIXTURES / "store_listings.json").read_text())
BOARD_DESIGNS = ("alarm_one_channel", "monitor_recorded")


def list_fields(events):
    return [{"sample": event.sample, **event.fields} for event in events]


def list_decisions_after(name, sample_count):
    return [fields for fields in EXPECTED[name]["decisions"] if fields["sample"] > sample_count]


def assert_listing_is_preserved(objects, name, ignored_keys=()):
    """Assert that `objects` have every pinned key and value. A later release may add keys."""
    for actual, expected in zip(objects, LISTINGS[name], strict=True):
        keys = expected.keys() - set(ignored_keys)
        assert {key: actual[key] for key in keys} == {key: expected[key] for key in keys}


def read_library_file(name, suffix=""):
    return bytes.fromhex(LIBRARY[name]["files"][f"{name}.bin{suffix}"])


@pytest.fixture
def store_path(tmp_path):
    with closing(sqlite3.connect(tmp_path / "events.db")) as store:
        store.executescript((FIXTURES / "store.sql").read_text())
    return tmp_path / "events.db"


@pytest.mark.parametrize("name", EXPECTED)
def test_design_keeps_its_hash_and_decisions(name, motewatch):
    path, expected = FIXTURES / f"{name}.json", EXPECTED[name]
    [verified] = motewatch("verify", path, "--json").objects
    assert verified["hash"] == expected["hash"]
    decisions = api.replay(api.load(path), generate_samples(**expected["input"]))
    assert list_fields(decisions) == expected["decisions"]


@pytest.mark.parametrize("name", EXPECTED)
def test_library_file_keeps_its_hash_and_decisions(name):
    detector = load_detector(read_library_file(name))
    events = detector.update_block(generate_samples(**EXPECTED[name]["input"]).tolist())
    assert detector.hash == EXPECTED[name]["hash"]
    assert list_fields(events) == EXPECTED[name]["decisions"]


@pytest.mark.parametrize("name", EXPECTED)
def test_saved_state_continues_with_the_same_decisions(name):
    samples = generate_samples(**EXPECTED[name]["input"]).tolist()
    for key, state in LIBRARY[name]["states"].items():
        detector, sample_count = load_detector(read_library_file(name)), int(key)
        detector.restore_state(bytes.fromhex(state))
        events = detector.update_block(samples[sample_count:])
        assert list_fields(events) == list_decisions_after(name, sample_count)


def test_stored_baseline_is_used_without_learning(tmp_path):
    for suffix in ("", ".baseline1"):
        (tmp_path / f"pump.bin{suffix}").write_bytes(read_library_file("alarm_learn", suffix))
    detector = load_detector(str(tmp_path / "pump.bin"))
    events = detector.update_block(generate_samples().tolist())
    assert [event.decision for event in events] == ["alarm", "clear"]
    assert list_fields(events)[0] == list_decisions_after("alarm_learn", 500)[0]


@pytest.mark.parametrize("is_written", [False, True])
def test_store_keeps_its_events_nodes_snapshots_and_verdicts(motewatch, store_path, is_written):
    options = ["--db", store_path]
    event_ids = [alarm["id"] for alarm in LISTINGS["review"]]
    if is_written:  # a writer migrates the store
        assert not motewatch(
            "review", *options, "--event", event_ids[0], "--verdict", "true"
        ).status
    assert_listing_is_preserved(motewatch("events", *options, "--json").objects, "events")
    assert_listing_is_preserved(motewatch("nodes", *options, "--json").objects, "nodes", ["stale"])
    alarms = motewatch("review", *options, "--event", *event_ids, "--json").objects
    assert_listing_is_preserved(alarms, "review")


def test_current_firmware_runs_the_released_image(virtual_board, store_path):
    designs = [api.load(FIXTURES / f"{name}.json") for name in BOARD_DESIGNS]
    files = Bundle(designs, Source(pin=26)).build_files()
    files["motewatch/current/image.bin"] = bytes.fromhex((FIXTURES / "image.hex").read_text())
    port = virtual_board(generate_samples(), files=files).port
    events = list(collect_one(port, store_path, lambda node: node.sample >= SAMPLE_COUNT, 90))
    for name in BOARD_DESIGNS:
        design_events = [event for event in events if event.design == name]
        assert list_fields(design_events) == EXPECTED[name]["decisions"]
