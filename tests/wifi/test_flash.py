"""`flash --wifi` and `collect --from-mqtt`, on a virtual board and Mosquitto."""

import math
import stat
from types import SimpleNamespace

import pytest

import motewatch as api
from motewatch.boards import network
from motewatch.boards.bundle import Bundle
from motewatch.boards.flashing import NetworkError, flash, wait_for_broker
from motewatch.boards.virtual import VirtualBoard
from motewatch.cli import build_parser
from motewatch.cli.wifi_options import parse_network
from motewatch.collector.api import Collector
from motewatch.schema.signal import Source
from motewatch.transport.identify import identify_board
from motewatch.transport.mqtt_settings import BrokerSettings
from motewatch.transport.node_keys import get_key_path, load_node_key
from tests.collector.fake_board import read_events, wait_until
from tools.mosquitto import HOST, Mosquitto, create_certificates

PASSWORD = 'correct "horse" \N{BATTERY}'


@pytest.fixture
def design_path(design, tmp_path, monkeypatch):
    monkeypatch.setattr("motewatch.boards.outbox_drain.IDENTIFY_TIMEOUT_S", 0.8)
    monkeypatch.setenv("MOTEWATCH_WIFI_PASSWORD", PASSWORD)
    api.save(design, tmp_path / "pump.json")
    return tmp_path / "pump.json"


@pytest.mark.parametrize("scheme", ["mqtt", "mqtts"])
def test_stored_decisions_equal_replay(
    scheme, design, design_path, readings, micropython, stack, tmp_path, motewatch
):
    settings, options = "allow_anonymous true\n", []
    if scheme == "mqtts":
        settings += create_certificates(tmp_path, "DNS:localhost")
        options = ["--mqtt-ca", tmp_path / "ca.pem"]
    url = f"{scheme}://localhost:{stack.enter_context(Mosquitto(tmp_path, settings)).port}/site"
    board = VirtualBoard(readings, math.inf, None, micropython, access_point=("Shed", PASSWORD))
    stack.enter_context(board)
    flashed = motewatch(
        "flash", design_path, "--port", board.port, "--wifi", "Shed", "--mqtt", url, *options
    )
    assert flashed.status == 0, flashed.err
    assert stat.S_IMODE(get_key_path(board.node).stat().st_mode) == 0o600
    for secret in ("horse", load_node_key(board.node).key):
        assert secret not in flashed.out + flashed.err

    expected = api.replay(design, readings)
    assert len(expected) >= 4
    broker = BrokerSettings.from_url(url, {}, *options[1:])
    with Collector(db=tmp_path / "events.db", source_broker=broker) as collector:
        events = read_events(collector, len(expected))
    assert [api.Decision(event.sample, event.fields) for event in events] == expected
    again = motewatch(
        "collect", "--from-mqtt", url, *options, "--db", tmp_path / "events.db", "--seconds", 0.5
    )
    assert (again.status, again.out) == (0, "")


@pytest.mark.parametrize(
    ("ssid", "password", "step"), [("Barn", PASSWORD, "ssid"), ("Shed", "12345678", "password")]
)
def test_flash_names_failed_wifi_step(ssid, password, step, design, broker, micropython):
    with VirtualBoard(micropython=micropython, access_point=("Shed", PASSWORD)) as board:
        settings = network.NetworkSettings(ssid, password, broker)
        with pytest.raises(NetworkError) as raised:
            flash(board.port, Bundle([design]), network=settings)
    assert raised.value.step == step
    assert password not in str(raised.value) + repr(settings)


def get_failed_step(board):
    with pytest.raises(NetworkError) as raised:
        wait_for_broker(board.port)
    return raised.value.step


def test_stopped_broker_fails_at_address(start_node, mosquitto, broker):
    mosquitto.stop()
    assert get_failed_step(start_node(broker)) == "address"


@pytest.mark.parametrize("has_account", [False, True])
def test_refused_login_or_acl_fails_at_login(has_account, start_node, stack, tmp_path):
    (tmp_path / "acl").write_text("topic read #\n")
    settings = f"allow_anonymous {str(has_account).lower()}\nacl_file {tmp_path}/acl"
    url = stack.enter_context(Mosquitto(tmp_path, settings)).url
    assert get_failed_step(start_node(BrokerSettings.from_url(url, {}))) == "login"


@pytest.mark.parametrize(("ca_name", "host"), [("other_ca.pem", "localhost"), ("ca.pem", HOST)])
def test_wrong_ca_or_host_name_fails_at_tls(ca_name, host, start_node, stack, tmp_path):
    settings = "allow_anonymous true\n" + create_certificates(tmp_path, "DNS:localhost")
    port = stack.enter_context(Mosquitto(tmp_path, settings)).port
    broker = BrokerSettings.from_url(f"mqtts://{host}:{port}", {}, tmp_path / ca_name)
    certificates = network.load_certificates(broker, tmp_path / ca_name)
    assert get_failed_step(start_node(broker, certificates=certificates)) == "tls"
    assert "motewatch-" not in (tmp_path / "mosquitto.log").read_text()  # no login was sent


def test_node_gets_root_of_verified_chain(stack, tmp_path):
    settings = "allow_anonymous true\n" + create_certificates(tmp_path, "DNS:localhost")
    port = stack.enter_context(Mosquitto(tmp_path, settings)).port
    ca_file = tmp_path / "ca.pem"
    broker = BrokerSettings.from_url(f"mqtts://localhost:{port}", {}, ca_file)
    assert network.load_certificates(broker, None) == network.load_certificates(broker, ca_file)


@pytest.mark.parametrize(
    ("chip", "adc1_pin", "adc2_pin"),
    [
        ("Generic ESP32 module with ESP32", 34, 26),
        ("Generic ESP32S3 module with ESP32-S3", 4, 11),
        ("ESP32C3 module with ESP32C3", 4, 5),
    ],
)
def test_adc2_pin_is_refused(chip, adc1_pin, adc2_pin, design):
    network.check_adc_pins(chip, Bundle([design], Source(pin=adc1_pin)))
    network.check_adc_pins("Raspberry Pi Pico W with RP2040", Bundle([design], Source(pin=26)))
    with pytest.raises(network.AdcConflictError):
        network.check_adc_pins(chip, Bundle([design], Source(pin=adc2_pin)))
    with pytest.raises(network.AdcConflictError):
        network.check_adc_pins(
            chip, Bundle([design], Source(pins=(adc1_pin, adc2_pin)), channels=(1,))
        )


@pytest.mark.parametrize(
    "options",
    [
        ["--wifi", "Shed"],
        ["--mqtt", f"mqtt://{HOST}"],
        ["--wifi", "x" * 33, "--mqtt", f"mqtt://{HOST}"],
        ["--wifi", "Shed", "--mqtt", f"mqtt://user:horse@{HOST}"],
        ["--wifi", "Shed", "--mqtt", "mqtt://[::1]"],
    ],
)
def test_bad_options_are_refused_before_the_port_is_opened(options, design_path, motewatch):
    result = motewatch("flash", design_path, "--port", "no-such-port", *options)
    assert result.status == 2
    assert "no-such-port" not in result.err and "horse" not in result.err


def test_serial_node_gets_no_wifi_module(design):
    assert not [name for name in Bundle([design]).build_files() if "wifi" in name]


def test_flash_by_cable_keeps_key_collector_and_events(
    start_node, broker, design_path, readings, mosquitto, tmp_path, motewatch
):
    board = start_node(broker, readings, math.inf)
    key = load_node_key(board.node).key
    with Collector(db=tmp_path / "events.db", source_broker=broker) as collector:
        read_events(collector, 1)
    board.power_cycle()
    wait_until(lambda: identify_board(board.port, 20).heartbeat.decided)  # which are now pending
    command = "flash", design_path, "--port", board.port, "--json"
    result = motewatch(*command, "--wifi", "Shed", "--mqtt", mosquitto.url)
    assert result.objects[0]["broker"] == broker.address
    assert load_node_key(board.node).key == key
    assert identify_board(board.port).heartbeat.network.has_collector
    alarms = motewatch("events", "--db", tmp_path / "events.db", "--decision", "alarm", "--json")
    assert len({alarm["boot"] for alarm in alarms.objects}) == 2

    assert motewatch(*command).objects[0]["warnings"]
    assert identify_board(board.port).heartbeat.network is None


def test_password_is_prompted_for_only_on_a_terminal(monkeypatch):
    monkeypatch.delenv("MOTEWATCH_WIFI_PASSWORD", raising=False)
    monkeypatch.setattr("getpass.getpass", lambda prompt: PASSWORD)
    args = build_parser(["flash"]).parse_args(["flash", "a.json", "--wifi", "Shed", "--mqtt", HOST])
    with pytest.raises(api.InputError, match="MOTEWATCH_WIFI_PASSWORD"):
        parse_network(args)
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True))
    assert parse_network(args).password == PASSWORD
