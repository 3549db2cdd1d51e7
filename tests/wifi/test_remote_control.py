"""`relearn`, and design updates over the air."""

import hashlib
import math

import pytest

import motewatch as api
from motewatch.boards import remote_control
from motewatch.boards.bundle import Bundle
from motewatch.boards.flashing import wait_for_broker
from motewatch.boards.remote_control import RequestRefusedError, connect_node, update_designs
from motewatch.collector.api import Collector
from motewatch.common.errors import InputError
from motewatch.schema.signal import Source
from motewatch.transport.identify import identify_board
from motewatch.transport.node_keys import (
    MissingKeyError,
    NodeKey,
    get_key_path,
    load_node_key,
    save_node_key,
)
from motewatch_core import image
from tests.collector.fake_board import read_events, wait_until
from tools import soak


@pytest.fixture(scope="module")
def new_design():
    return soak.design_window_test(100)


def get_designs(board):
    return identify_board(board.port, 20).designs


def upload_image(session, content):
    for offset in range(0, len(content), remote_control.CHUNK_BYTES):
        session.send_request(
            f"write image {offset}", content[offset:][: remote_control.CHUNK_BYTES]
        )
    session.send_request("write announcements 0", b'["a"]\n')
    return " ".join(hashlib.sha256(data).hexdigest() for data in (content, b'["a"]\n'))


def test_update_replaces_designs_and_loses_no_event(
    start_node, mosquitto, broker, new_design, readings, tmp_path, motewatch
):
    board = start_node(broker, readings[:1000], 5, [new_design])
    api.save(new_design, tmp_path / "fan.json")
    with Collector(db=tmp_path / "events.db", source_broker=broker) as collector:
        events = read_events(collector, 1)
        result = motewatch(
            "flash", tmp_path / "fan.json", "--node", board.node, "--mqtt", mosquitto.url, "--json"
        )
        assert result.status == 0, result.err
        wait_until(lambda: events.extend(collector.news()) or events[-1].design == "fan")
    assert list(result.objects[0]["designs"]) == list(get_designs(board)) == ["fan"]
    assert [event.fields for event in events if not event.decision] == [{"event": "restart"}]
    assert load_node_key(board.node).design_names == ("fan",)


def test_interrupted_or_invalid_update_leaves_previous_designs(start_node, broker, new_design):
    board = start_node(broker)
    previous_designs = get_designs(board)
    contents = Bundle([new_design]).contents
    sampler, config = contents["samplers"][0], contents["programs"][0]
    invalid_images = [
        image.pack(contents)[:-1],
        image.pack(
            contents | {"samplers": [sampler | {"sensor": {"pin": None, "module": "main"}}]}
        ),
        image.pack(
            contents | {"programs": [config | {"step": {"module": "absent", "class": "A"}}]}
        ),
    ]
    with connect_node(board.node, broker) as session:
        requests = ["write main.py 0", "write ../main.py 0", "exec"]
        for request in requests:
            with pytest.raises(RequestRefusedError):
                session.send_request(request, b"print(1)")
        for content in invalid_images:
            digests = upload_image(session, content)
            with pytest.raises(RequestRefusedError):
                session.send_request(f"commit {digests}")
        upload_image(session, image.pack(contents))
        with pytest.raises(RequestRefusedError):
            session.send_request(f"commit {digests}")  # of another image
    sample_count = identify_board(board.port).states[0].sample
    wait_until(lambda: identify_board(board.port).states[0].sample > sample_count)
    board.power_cycle()  # after a complete upload with no commit
    assert get_designs(board) == previous_designs


def test_update_is_refused_while_a_restart_would_lose_events(
    start_node, broker, new_design, readings, tmp_path
):
    board = start_node(broker, readings, math.inf)
    with Collector(db=tmp_path / "events.db", source_broker=broker) as collector:
        read_events(collector, 1)
    board.power_cycle()
    boot_id = identify_board(board.port, 20).heartbeat.boot
    with pytest.raises(RequestRefusedError, match="not stored"):
        update_designs(board.node, Bundle([new_design]), broker)
    assert identify_board(board.port).heartbeat.boot == boot_id


def test_update_carries_no_sensor_code(broker, new_design, tmp_path):
    save_node_key("node", NodeKey())
    (tmp_path / "probe.py").write_text("def read(): return 1")
    with pytest.raises(InputError, match="no code"):
        update_designs("node", Bundle([new_design], Source(file=tmp_path / "probe.py")), broker)


def test_relearn_reaches_node_only_with_its_key(
    start_node, mosquitto, broker, motewatch, monkeypatch
):
    board = start_node(broker)
    wait_for_broker(board.port)
    result = motewatch("relearn", board.node, "--mqtt", mosquitto.url)
    assert result.status == 1
    assert "baseline" in result.err  # the node's reply: this design learns none
    monkeypatch.setattr(remote_control, "RESPONSE_TIMEOUT_S", 1)
    save_node_key(board.node, NodeKey())
    assert motewatch("relearn", board.node, "--mqtt", mosquitto.url).status == 2


@pytest.mark.parametrize("content", ["", "{}", '{"key": "5ec2e7"}', "\xff"])
def test_damaged_key_file_is_reported_without_its_contents(content):
    save_node_key("node", NodeKey())
    get_key_path("node").write_text(content, "latin-1")
    with pytest.raises(MissingKeyError) as raised:
        load_node_key("node")
    assert "5ec2e7" not in str(raised.value)


def test_update_is_refused_for_firmware_of_an_earlier_release(broker, new_design):
    save_node_key("old", NodeKey(firmware_version="0.1.9"))
    with pytest.raises(InputError, match=r"firmware \(0.1.9\) is older"):
        update_designs("old", Bundle([new_design]), broker)
