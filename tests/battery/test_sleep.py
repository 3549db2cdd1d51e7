"""Sleeping nodes on the virtual board, whose sleeps and RTC memory are stand-ins."""

import json
import math
import os
import time

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.firmware import link_script
from motewatch.boards.remote_control import update_designs
from motewatch.boards.repl import connect_repl
from motewatch.boards.sleep import SLEEP_MODES, SleepSettings
from motewatch.boards.virtual import VirtualBoard
from motewatch.collector import node_registry
from motewatch.collector.api import Collector
from motewatch.transport.identify import identify_board
from tests.collector.fake_board import get_event_names, read_events, wait_until
from tests.specs import build_recordings_spec
from tools import soak
from tools.mosquitto import Subscriber
from tools.wifi_soak import build_wifi_files

DAY_S = 86_400
TIMEOUT_S = 240
WAKE_COUNT = int(os.environ.get("MOTEWATCH_TEST_WAKES", "1500"))
# Records each sleep as (the alarm pin's level, whether it is latched, whether the radio is on).
SLEEP_MONITOR_SCRIPT = """
import machine, sys
from motewatch_virtual import power
machine.power, machine.sleep_states = power, set()
def wrap_sleep(sleep, machine=machine, modules=sys.modules):
    def record_sleep(duration_ms):
        node = modules["motewatch_node.node"].running
        connection = getattr(node.protocol, "connection", None)
        is_radio_on = bool(connection and connection.wlan.active())
        machine.sleep_states.add((machine.Pin(15).value(), 15 in machine._held_pins, is_radio_on))
        sleep(duration_ms)
    return record_sleep
machine.lightsleep, machine.deepsleep = map(wrap_sleep, (power.lightsleep, power.deepsleep))
"""
# Only the outage would otherwise take real time.
SHORT_TIMEOUT_SCRIPT = """
import sys
sys.path.insert(0, "motewatch/current")
from motewatch_node.sleep_check_in import CheckIn
def run_step(self, now_ms, run_step=CheckIn.run_step):
    return run_step(self, now_ms) and not self.protocol.failure_count
CheckIn.run_step = run_step
"""


@pytest.fixture(params=SLEEP_MODES)
def mode(request):
    return request.param


@pytest.fixture
def start_node(broker, micropython, stack):
    def start_board(bundle, feed=None, speed=math.inf, boot_script="", is_down=False):
        board = VirtualBoard(feed, speed, micropython=micropython)
        board.files = build_wifi_files(bundle, board.node, broker)
        board.files["boot.py"] = link_script(boot_script).encode()
        stack.enter_context(board).set_wifi_outage(is_down)
        return board

    return start_board


def evaluate_on_board(board, expression):
    """Interrupt the firmware, and evaluate `expression` while its objects exist."""
    values = []
    with connect_repl(board.port, lambda repl: values.append(repl.evaluate_expression(expression))):
        return values[0]


def wait_for_sample_count(board, sample_count):
    def has_sample_count():
        identity = identify_board(board.port)
        return identity and [state.sample for state in identity.states] == [sample_count]

    wait_until(has_sample_count, TIMEOUT_S)


def get_decisions(events):
    return [api.Decision(event.sample, event.fields) for event in events]


def test_decisions_equal_replay_over_many_wakes(
    mode, start_node, broker, mosquitto, stack, tmp_path
):
    generator = np.random.default_rng(0)
    sensor = {"pin": 26, "rate_hz": 1 / 60}
    normal = generator.normal(20_000, 300, 20_000).round()
    design = api.design(build_recordings_spec(normal, period=1e5, sensor=sensor))
    readings = generator.normal(20_000, 300, WAKE_COUNT + 50).round()
    readings[300:500] += 500
    readings[-500:-400] -= 900
    expected = api.replay(design, readings)
    assert len(expected) >= 4
    subscriber = stack.enter_context(Subscriber(mosquitto))
    bundle = Bundle([design], None, 15, sleep=SleepSettings(mode, DAY_S, startup_ms=1200))
    with Collector(db=tmp_path / "events.db", source_broker=broker) as collector:
        board = start_node(bundle, readings, boot_script=SLEEP_MONITOR_SCRIPT)
        events = read_events(collector, len(expected), TIMEOUT_S)
        wait_until(lambda: collector.nodes[0].sample == len(readings), TIMEOUT_S)
        heartbeat = collector.nodes[0].heartbeat
    assert get_decisions(events) == expected  # so with no `restart`, `lost` or `quiet`
    assert [event.sequence for event in events] == list(range(1, len(expected) + 1))
    assert (heartbeat.check_in_interval_s, heartbeat.missed, heartbeat.errors) == (DAY_S, 0, 0)
    assert heartbeat.uptime_s >= 60 * len(readings)

    availabilities = subscriber.get_payloads("/availability")
    assert set(availabilities) == {"online"}
    # One for each day, the startup and the log's end.
    assert len(availabilities) <= len(expected) + 60 * len(readings) / DAY_S + 2
    alarm_count = sum(decision.decision == "alarm" for decision in expected)
    assert subscriber.get_payloads("/alarm_count")[-1] == str(alarm_count)
    assert json.loads(subscriber.get_payloads("/decision")[-1])["decision"] == expected[-1].decision
    configs = map(json.loads, filter(None, subscriber.get_payloads("/config")))
    assert any(config.get("expire_after", 0) > 2 * DAY_S for config in configs)
    wake_count, sleep_states = evaluate_on_board(
        board, "(machine.power.wake_count, sorted(machine.sleep_states))"
    )
    assert wake_count >= WAKE_COUNT
    assert sleep_states == [(0, True, False), (1, True, False)]


def test_entries_beyond_rtc_memory_survive_an_outage(mode, start_node, broker, tmp_path):
    design, readings = soak.design_window_test(1 / 60), soak.generate_signal(80, 1)
    bundle = Bundle([design], watchdog=True, sleep=SleepSettings(mode, DAY_S, startup_ms=0))
    board = start_node(bundle, readings, boot_script=SHORT_TIMEOUT_SCRIPT, is_down=True)
    wait_for_sample_count(board, len(readings))
    board.set_wifi_outage(False)
    with Collector(db=tmp_path / "events.db", source_broker=broker) as collector:
        assert get_decisions(read_events(collector, 80, 60)) == api.replay(design, readings)
    names = evaluate_on_board(board, "__import__('os').listdir('motewatch/current')")
    assert ("sleep_2.bin" in names) == (mode == "deep")


def test_serial_node_learns_its_baseline_across_wakes(mode, micropython, tmp_path):
    generator = np.random.default_rng(1)
    normal = generator.normal(20_000, 300, 20_000).round()
    goal = {"false_alarms": "1/1e5 samples", "learn": "400 samples"}
    spec = build_recordings_spec(normal, sensor={"pin": 26, "rate_hz": 1 / 60}) | {"goal": goal}
    design = api.design(spec)
    readings = generator.normal(20_400, 300, 520).round()
    readings[480:] += 1500
    expected = api.replay(design, readings)
    assert "alarm" in [decision.decision for decision in expected]
    files = Bundle([design], sleep=SleepSettings(mode, DAY_S, startup_ms=0)).build_files()
    with (
        VirtualBoard(readings, math.inf, files, micropython) as board,
        Collector([board.port], tmp_path / "events.db") as collector,
    ):
        assert get_decisions(read_events(collector, len(expected), 90)) == expected


def test_sleeping_node_is_online_and_dead_node_is_offline(
    design, start_node, broker, tmp_path, monkeypatch
):
    monkeypatch.setattr(node_registry, "MAX_MISSED_CHECK_INS", 0.5)  # time runs 4 times faster
    bundle = Bundle([design], sleep=SleepSettings("light", 10, startup_ms=1200))
    with Collector(
        db=tmp_path / "events.db",
        source_broker=broker,
        heartbeat_interval_s=0.5,
        offline_timeout_s=1.5,
    ) as collector:
        board = start_node(bundle, speed=4)
        wait_until(lambda: any(node.heartbeat.uptime_s > 20 for node in collector.nodes), 60)
        assert not collector.nodes[0].is_offline
        outage_time = time.time()
        board.set_wifi_outage(True)
        (event,) = read_events(collector, 1, 60)
    assert get_event_names([event]) == ["quiet"]
    assert time.time() - outage_time > 2


def test_update_over_the_air_waits_for_a_check_in(design, start_node, broker):
    board = start_node(Bundle([design], sleep=SleepSettings("deep", 10, startup_ms=2000)), speed=3)
    time.sleep(3.5)
    replacement = soak.design_window_test(1 / 60)
    update_designs(board.node, Bundle([replacement]), broker)
    identity = identify_board(board.port, 30)
    assert identity.designs == Bundle([replacement]).design_hashes
    assert identity.heartbeat.check_in_interval_s == 10


def test_flash_estimates_the_life_and_reaches_the_board_after_a_reset(
    design, micropython, motewatch, tmp_path, monkeypatch
):
    monkeypatch.setattr("motewatch.boards.outbox_drain.IDENTIFY_TIMEOUT_S", 0.8)
    api.save(design, tmp_path / "fridge.json")
    files = Bundle([design], sleep=SleepSettings("deep", startup_ms=3000)).build_files()
    with VirtualBoard(files=files, micropython=micropython) as board:
        wait_until(lambda: identify_board(board.port, 1))
        wait_until(lambda: not identify_board(board.port, 1))
        board.power_cycle()
        arguments = "--port", board.port, "--sleep", "deep", "--check-in", "2h", "--json"
        result = motewatch("flash", tmp_path / "fridge.json", *arguments)
        assert result.status == 0, result.err
        assert identify_board(board.port).heartbeat.check_in_interval_s == 7200
    battery = json.loads(result.out)["battery"]
    assert any("--sleep light" in warning for warning in json.loads(result.out)["warnings"])
    mean_current_ma = 0.008 + battery["wake_charge_mc"] / 60 + battery["check_in_charge_mc"] / 7200
    assert battery["life_days"] == pytest.approx(2000 / mean_current_ma / 24)
