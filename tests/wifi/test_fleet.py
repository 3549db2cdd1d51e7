"""The fleet commands on a Wi-Fi node."""

import numpy as np

import motewatch as api
from motewatch.collector.api import Collector
from tests.collector.fake_board import wait_until


def test_snapshots_arrive_and_a_named_node_is_updated(
    start_node, mosquitto, broker, design, readings, tmp_path, motewatch
):
    board, db = start_node(broker, readings[:1400], 10), tmp_path / "events.db"
    api.save(design, tmp_path / "fan.json")
    with Collector(db=db, source_broker=broker, heartbeat_interval_s=1) as collector:
        wait_until(
            lambda: any(
                node.sample == 1400 and not node.heartbeat.pages for node in collector.nodes
            ),
            60,
        )
        assert motewatch("nodes", "--db", db, "rename", board.node, "Garage").status == 0
        options = "--db", db, "--all", "--mqtt", mosquitto.url
        result = motewatch("flash", tmp_path / "fan.json", *options)
        assert (result.status, "node Garage" in result.out) == (0, True), result.err
    first = motewatch("review", "--db", db, "--json").objects[0]
    (alarm,) = motewatch("review", "--db", db, "--event", first["id"], "--json").objects
    (segment,) = alarm["snapshot"]["segments"]
    expected = readings[: alarm["end_sample"] + 256].clip(0, 1)
    assert np.allclose(np.ravel(segment["values"]), expected, atol=1 / 4095)
