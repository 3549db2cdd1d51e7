"""Publishing, against a Mosquitto that each test starts on loopback."""

import base64
import hashlib
import json
import sqlite3
import subprocess
import sys
from collections import Counter

import pytest

from motewatch.collector.api import Collector
from motewatch.collector.store import Store
from motewatch.common.errors import InputError
from motewatch.transport.mqtt_settings import PASSWORD_VARIABLE, USERNAME_VARIABLE, BrokerSettings
from tests.collector.fake_board import (
    ALARM,
    CLEAR,
    NORMAL,
    read_events,
    wait_for_diagnostic,
    wait_until,
)
from tools.mosquitto import HOST, create_certificates


def create_collector(board, db, broker, **options):
    return Collector([board.port], db, broker=BrokerSettings.from_url(broker.url, {}), **options)


def get_published_sequences(subscriber):
    return {json.loads(item)["sequence"] for item in subscriber.get_payloads("/decision")}


def test_an_outage_and_a_new_collector_lose_nothing(board, db, broker, subscriber):
    with create_collector(board, db, broker) as collector:
        board.emit_decisions(ALARM)
        wait_until(lambda: get_published_sequences(subscriber) == {1})
        broker.stop()
        board.emit_decisions(CLEAR, NORMAL)
        read_events(collector, 3)
    assert "will be published at the next run" in collector.remarks()[-1]
    with create_collector(board, db, broker) as collector:
        wait_for_diagnostic(collector, "events wait in the store")
        broker.start()
        board.emit_decisions(ALARM)
        wait_until(lambda: get_published_sequences(subscriber) == {1, 2, 3, 4})
    with Store(db) as store:
        assert subscriber.get_payloads("motewatch/pico/pump/decision")[-1] in {
            event.to_json() for event in store.events(last=1)
        }


def test_unresponsive_node_and_killed_collector_go_offline(board, db, broker, subscriber):
    options = ["--port", board.port, "--db", db, "--mqtt", broker.url, "--quiet-after", "1"]
    with subprocess.Popen([sys.executable, "-m", "motewatch", "collect", *options]) as process:
        try:
            wait_until(lambda: "online" in subscriber.get_payloads("pico/availability"))
            board.is_hung = True
            wait_until(lambda: subscriber.get_payloads("pico/availability")[-1] == "offline")
            wait_until(
                lambda: '"quiet"' in "".join(subscriber.get_payloads("motewatch/pico/event"))
            )
        finally:
            process.kill()
    (topic,) = {topic for topic, _ in subscriber.messages if "/collector-" in topic}
    wait_until(lambda: subscriber.get_payloads(topic) == ["online", "offline"])


def test_tls_verifies_broker_and_rejected_event_stays_pending(board, db, create_broker, tmp_path):
    certificate, tls_settings = tmp_path / "ca.pem", create_certificates(tmp_path, f"IP:{HOST}")
    salt = b"0123456789ab"
    digest = hashlib.pbkdf2_hmac("sha512", b"secret", salt, 101)
    hashed = f"$7$101${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"
    (tmp_path / "users").write_text(f"writer:{hashed}\nreader:{hashed}\n")
    (tmp_path / "rights").write_text("user writer\ntopic motewatch/#\nuser reader\ntopic read #\n")
    settings = f"{tls_settings}\npassword_file {tmp_path}/users\nacl_file {tmp_path}/rights"
    board.emit_decisions(ALARM)
    with create_broker(settings) as broker:
        for user, password, trusted, expected_text in [
            ("writer", "secret", None, "certificate verify failed"),
            ("writer", "wrong", certificate, "rejected the connection"),
            ("reader", "secret", certificate, "rejected motewatch/"),
            ("writer", "secret", certificate, "will not find the boards"),
        ]:
            environment = {USERNAME_VARIABLE: user, PASSWORD_VARIABLE: password}
            target = BrokerSettings.from_url(f"mqtts://{HOST}:{broker.port}", environment, trusted)
            with Collector([board.port], db, broker=target) as collector:
                assert password not in wait_for_diagnostic(collector, expected_text) + repr(target)
                wait_until(lambda: board.outbox_count == 0)
            with Store(db) as store:
                assert store.get_published_id(str(target)) == ("boards" in expected_text)


@pytest.mark.parametrize(
    ("url", "expected_text"),
    [
        ("mqtt://me:secret@host", USERNAME_VARIABLE),
        ("mqtt://host?password=secret", "must have the form"),
        ("http://host", "must have the form"),
        ("mqtt://host:99999", "must have the form"),
        ("mqtt://a..b", "must have the form"),
        ("", "must have the form"),
        ("mqtt://host/a/+/b", "topic prefix"),
    ],
)
def test_invalid_url_raises_input_error_without_the_secret(url, expected_text):
    with pytest.raises(InputError, match=expected_text) as error:
        BrokerSettings.from_url(url, {})
    assert "secret" not in str(error.value)


def test_url_sets_default_port_and_prefix():
    assert str(BrokerSettings.from_url("host", {})) == "host:1883/motewatch"
    assert str(BrokerSettings.from_url("mqtts://host/farm/east/", {})) == "host:8883/farm/east"


def count_publications(subscriber):
    """Count each decision, after a marker that the broker queues behind all earlier messages."""
    subscriber.client.publish("test/end", "end", qos=1)
    wait_until(lambda: subscriber.get_payloads("test/end"))
    return Counter(subscriber.get_payloads("/decision"))


@pytest.mark.parametrize("rotate", [False, True])
def test_two_collectors_publish_each_event_once(create_board, db, broker, subscriber, rotate):
    boards = [create_board("one"), create_board("two")]
    with (
        create_collector(boards[0], db, broker) as first,
        create_collector(boards[1], db, broker) as second,
    ):
        for round_index in range(4):
            for board, collector in zip(boards, (first, second), strict=True):
                board.emit_decisions(*[NORMAL] * 100)
                read_events(collector, 100)
            if rotate and round_index == 1:
                db.rename(db.with_name("old.db"))
    assert list(count_publications(subscriber).values()) == [1] * 800


def test_collectors_with_equal_arguments_use_distinct_client_ids(db, broker, subscriber):
    options = {"broker": BrokerSettings.from_url(broker.url, {}), "wait": True}
    with Collector((), db, **options), Collector((), db, **options):
        wait_until(lambda: len({topic for topic, _ in subscriber.messages}) == 2)
        assert subscriber.get_payloads("/availability") == ["online", "online"]


def test_rotation_during_an_outage_publishes_both_files(board, db, broker, subscriber):
    broker.stop()
    with create_collector(board, db, broker) as collector:
        board.emit_decisions(ALARM)
        read_events(collector, 1)
        db.rename(db.with_name("old.db"))
        board.emit_decisions(CLEAR)
        read_events(collector, 1)
        broker.start()
        wait_until(lambda: get_published_sequences(subscriber) == {1, 2})


def test_collector_and_publisher_share_one_connection(board, db, broker, subscriber, monkeypatch):
    databases, connect = [], sqlite3.connect

    def record_connection(database, *args, **options):
        databases.append(str(database))
        return connect(database, *args, **options)

    monkeypatch.setattr(sqlite3, "connect", record_connection)
    with create_collector(board, db, broker):
        board.emit_decisions(ALARM)
        wait_until(lambda: get_published_sequences(subscriber))
    assert sum("mode=rwc" in database for database in databases) == 1


@pytest.mark.parametrize(
    ("trusted_ca", "server_name", "expected_text"),
    [
        ("ca", f"IP:{HOST}", ": publishing"),
        ("other_ca", f"IP:{HOST}", "certificate verify failed"),
        ("ca", "DNS:other.invalid", "mismatch"),
    ],
)
def test_ca_without_key_usage_is_accepted_and_verified(
    board, db, create_broker, tmp_path, trusted_ca, server_name, expected_text
):
    settings = f"allow_anonymous true\n{create_certificates(tmp_path, server_name)}"
    with create_broker(settings) as broker:
        url = f"mqtts://{HOST}:{broker.port}"
        target = BrokerSettings.from_url(url, {}, tmp_path / f"{trusted_ca}.pem")
        with Collector([board.port], db, broker=target) as collector:
            assert expected_text in wait_for_diagnostic(collector, str(target))
