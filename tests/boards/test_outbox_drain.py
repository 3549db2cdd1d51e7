"""A node's history stays in one store when `flash` is not given the collector's --db."""

import time

import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.collector import store
from motewatch.collector.api import collect_one
from motewatch.transport.identify import identify_board
from tests.specs import VARIANCE_TEST


@pytest.fixture
def board(virtual_board, tmp_path):
    """A board with events in site.db, and later ones in its outbox."""
    board = virtual_board(speed=1, files=Bundle([api.design(VARIANCE_TEST)]).build_files())
    list(collect_one(board.port, tmp_path / "site.db", lambda node: node.sample > 400, 20))
    deadline = time.monotonic() + 20
    while (heartbeat := identify_board(board.port).heartbeat).decided == heartbeat.stored:
        assert time.monotonic() < deadline
    return board


def test_flash_drains_into_the_store_that_collect_used(motewatch, board, level, tmp_path):
    decided_count = identify_board(board.port).heartbeat.decided
    result = motewatch("flash", level, "--port", board.port)
    assert result.status == 0, result.err
    assert str(tmp_path / "site.db") in result.err
    with store.Store(tmp_path / "site.db") as event_store:
        assert sum(1 for event in event_store.events() if event.decision) >= decided_count
    assert not store.get_default_path().exists()


def test_flash_requires_db_when_the_store_is_unknown(
    motewatch, board, level, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "other_user"))
    boot_id = identify_board(board.port).heartbeat.boot
    result = motewatch("flash", level, "--port", board.port)
    assert (result.status, "--db" in result.err) == (2, True)
    assert identify_board(board.port).heartbeat.boot == boot_id
    assert not store.get_default_path().exists()
    assert motewatch("flash", level, "--port", board.port, "--db", tmp_path / "site.db").status == 0
