import csv
import io
import json
import sqlite3
import subprocess
import sys
import time

import pytest

from motewatch.collector.events import Event, create_node_event, format_time
from motewatch.collector.store import Store

SPECIAL_TEXT = '=1+1,"\x1b[2J\n'


def create_decision(timestamp, node, number, value, design="pump"):
    fields = json.dumps({"decision": value})
    return Event(timestamp, node, "0badcafe", number, design, "0123abcd", 10 * number, fields)


@pytest.fixture
def db(tmp_path):
    path = tmp_path / "a ?#% name.db"
    with Store(path, write=True) as store, store.open_transaction():
        store.append_events(
            [
                create_decision("2020-03-01T10:00:00.000Z", "a", 1, "alarm"),
                create_decision("2020-03-01T12:00:00.000Z", "b", 1, -2.5, "range"),
                create_decision("2020-03-02T00:00:00.000Z", "a", 2, "clear"),
                create_decision("2020-03-03T00:00:00.000Z", "b", 2, [1, 2], "range"),
                create_decision(format_time(time.time() - 3600), "-c", 1, SPECIAL_TEXT, "@x\x07"),
                create_node_event(
                    time.time(), "a", "0badcafe", "lost", count=1200, reason="outbox full"
                ),
            ]
        )
    return path


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["alarm", -2.5, "clear", [1, 2], SPECIAL_TEXT, None]),
        (["--node", "a"], ["alarm", "clear", None]),
        (["--node", "a", "--last", 2], ["clear", None]),
        (["--node", "a' OR 1=1 --"], []),
        (["--design", "range"], [-2.5, [1, 2]]),
        (["--decision", "alarm", "--decision", "lost"], ["alarm", None]),
        (["--decision=-2.5"], [-2.5]),
        (["--since", "2020-03-01T12:30+01:00", "--until", "2020-03-02"], [-2.5]),
        (["--since", "2h", "--until", "10min"], [SPECIAL_TEXT]),
    ],
)
def test_filters(motewatch, db, options, expected):
    result = motewatch("events", "--db", db, "--json", *options)
    assert [item.get("decision") for item in result.objects] == expected


def test_json_has_the_keys_of_replay_and_the_node(motewatch, db):
    first, *_, last = motewatch("events", "--db", db, "--json").objects
    assert first == {
        **{"time": "2020-03-01T10:00:00.000Z", "node": "a", "boot": "0badcafe", "sequence": 1},
        **{"design": "pump", "hash": "0123abcd", "sample": 10, "decision": "alarm"},
    }
    assert (last["event"], last["count"], last["sample"]) == ("lost", 1200, None)


def test_csv_escapes_formulas(motewatch, db):
    rows = list(csv.DictReader(io.StringIO(motewatch("events", "--db", db, "--csv").out)))
    assert [row["decision"] for row in rows[:4]] == ["alarm", "-2.5", "clear", "[1, 2]"]
    assert [rows[4][key][:2] for key in ("node", "design", "decision")] == ["'-", "'@", "'="]
    assert json.loads(rows[5]["details"]) == {"count": 1200, "reason": "outbox full"}


def test_text_output_escapes_control_characters(motewatch, db):
    lines = motewatch("events", "--db", db).out.split("\n")[:-1]
    assert len(lines) == 6
    assert all(map(str.isprintable, lines))
    assert "LOST 1,200" in lines[-1]


def test_missing_store_is_not_created(motewatch, tmp_path):
    result = motewatch("events", "--db", tmp_path / "typo.db")
    assert (result.status, list(tmp_path.iterdir())) == (2, [])


@pytest.mark.parametrize("command", [["events"], ["collect", "--port", "nowhere"]])
def test_other_files_are_rejected_unmodified(motewatch, tmp_path, db, command):
    (tmp_path / "log.csv").write_text("t,x\n" * 100)
    for path, script in [
        (tmp_path / "other.db", "CREATE TABLE events (x)"),
        (db, "PRAGMA user_version = 99"),
    ]:
        connection = sqlite3.connect(path)
        connection.execute(script)
        connection.close()
    db.with_name(f"{db.name}-lock").unlink()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in before:
        result = motewatch(*command, "--db", path)
        assert result.status == 2
        assert ("version 99" if path == db else "not a motewatch store") in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_bad_time_is_explained(motewatch, db):
    result = motewatch("events", "--db", db, "--since", "03/01/2020")
    assert result.status == 2
    assert "2026-03-01" in result.err


@pytest.mark.parametrize("command", [["events"], ["collect", "--wait", "--seconds=0", "--port=no"]])
def test_heavy_libraries_are_not_imported(db, command):
    script = "import sys; from motewatch.cli import main; print(main(sys.argv[1:]), *sys.modules)"
    out = subprocess.check_output([sys.executable, "-c", script, *command, "--db", db], text=True)
    status, *loaded = out.splitlines()[-1].split()
    assert status == "0"
    assert not {"cvxpy", "scipy", "numpy", "pydantic", "rich", "paho"} & set(loaded)
