import csv
import io
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from motewatch.collector.database import MIGRATIONS, StoreError
from motewatch.collector.store import Store
from motewatch.transport.node_keys import NodeKey, get_key_path, load_node_key, save_node_key
from tools.fleet_store import HASH, add_node

RELEASED_STORE = Path(__file__).parents[1] / "formats" / "v0_1_0" / "store.sql"


@pytest.fixture
def db(tmp_path):
    with Store(tmp_path / "events.db", write=True) as store:
        add_node(store, "e661aaaa", [(100, 200)], has_snapshots=False)
        add_node(store, "e661bbbb", [(300, None)], has_snapshots=False)
    return store.path


def test_nodes_are_listed_with_design_firmware_and_last_contact(motewatch, db):
    first, second = motewatch("nodes", "--db", db, "--json").objects
    assert first == {
        "node": "e661aaaa",
        "name": None,
        "state": "ok",
        "stale": True,
        "designs": {"pump": HASH},
        "firmware": "0.2.0",
        "port": "COM3",
        "last_contact": "2026-03-31T00:00:00.000Z",
        "check_in_interval_s": 0,
    }
    assert second["state"] == "alarm"
    assert len(motewatch("nodes", "--db", db).out.splitlines()) == 3


def test_name_appears_in_every_listing_and_selects_the_node(motewatch, db):
    name = "=Kühlraum, <1>"
    assert motewatch("nodes", "--db", db, "rename", "e661a", name).status == 0
    for command in ("nodes", "events", "review"):
        assert name in motewatch(command, "--db", db).out
    events = motewatch("events", "--db", db, "--node", name.upper(), "--json").objects
    assert [(event["node"], event["node_name"]) for event in events] == 3 * [("e661aaaa", name)]
    assert (events[-1]["event"], events[-1]["name"]) == ("renamed", name)
    rows = csv.DictReader(io.StringIO(motewatch("events", "--db", db, "--csv").out))
    assert {row["node_name"] for row in rows} == {f"'{name}", ""}
    assert motewatch("nodes", "rename", name, "", "--db", db, "--json").objects[0]["name"] is None


@pytest.mark.parametrize(
    "arguments",
    [
        ["rename", "e661", "ambiguous"],
        ["rename", "absent", "name"],
        ["rename", "e661bbbb", "TAKEN"],
        ["rename", "e661bbbb", "e661aaaa"],
        ["rename", "e661bbbb", "a\nb"],
        ["rename", "e661bbbb", "\udcff"],
        ["rename", "e661bbbb", 65 * "x"],
        ["rename", "e661bbbb"],
        ["forget", "e661bbbb", "extra"],
        ["forget"],
    ],
)
def test_invalid_change_leaves_store_unchanged(motewatch, db, arguments):
    motewatch("nodes", "--db", db, "rename", "e661aaaa", "taken")
    before = db.read_bytes()
    assert motewatch("nodes", "--db", db, *arguments).status == 2
    assert db.read_bytes() == before


def test_missing_store_is_not_created(motewatch, tmp_path):
    assert motewatch("nodes", "--db", tmp_path / "typo.db", "forget", "a").status == 2
    assert not list(tmp_path.iterdir())


def test_forgotten_node_keeps_its_events(motewatch, db):
    assert motewatch("nodes", "--db", db, "forget", "e661aaaa").status == 0
    assert [node["node"] for node in motewatch("nodes", "--db", db, "--json").objects] == [
        "e661bbbb"
    ]
    events = motewatch("events", "--db", db, "--node", "e661aaaa", "--json").objects
    assert [event.get("decision") or event["event"] for event in events] == [
        "alarm",
        "clear",
        "forgotten",
    ]


def test_forget_keeps_and_names_the_key_file(motewatch, db):
    save_node_key("e661aaaa", node_key := NodeKey())
    result = motewatch("nodes", "--db", db, "forget", "e661aaaa")
    assert str(get_key_path("e661aaaa")) in result.err
    assert node_key.key not in result.out + result.err
    assert load_node_key("e661aaaa").key == node_key.key
    assert motewatch("nodes", "--db", db, "forget", "e661bbbb").err == ""


def read_tables(path):
    with closing(sqlite3.connect(path)) as connection:
        names = [name for (name,) in connection.execute("SELECT name FROM pragma_table_list")]
        return {name: connection.execute(f"SELECT * FROM {name}").fetchall() for name in names}


@pytest.fixture
def released_db(tmp_path):
    path = tmp_path / "released.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(RELEASED_STORE.read_text())
    return path


@pytest.mark.parametrize("command", ["nodes", "review", "events", "report"])
def test_version_1_store_is_read_unmodified(motewatch, released_db, command):
    before = released_db.read_bytes()
    result = motewatch(command, "--db", released_db, "--json")
    assert (result.status, bool(result.objects)) == (0, True)
    assert released_db.read_bytes() == before


def test_migration_keeps_every_row_and_matches_a_new_store(released_db, tmp_path):
    before = read_tables(released_db)
    for path in (released_db, tmp_path / "new.db"):
        with Store(path, write=True) as store:
            assert store.fetch_rows("PRAGMA user_version") == [(len(MIGRATIONS),)]
    after = read_tables(released_db)
    assert all(after[name] == before[name] for name in ("events", "boots", "nodes", "brokers"))
    assert before["events"]
    assert after.keys() == read_tables(tmp_path / "new.db").keys()


def test_failed_migration_leaves_version_1(released_db):
    with closing(sqlite3.connect(released_db)) as connection:
        connection.execute("CREATE TABLE verdicts (note)")  # the migration's last table
    before = read_tables(released_db)
    with pytest.raises(StoreError, match="verdicts"):
        Store(released_db, write=True)
    assert read_tables(released_db) == before
