"""What the real Home Assistant shows of a virtual board that runs the real firmware."""

import re
import textwrap
import time
from datetime import datetime
from pathlib import Path

import pytest

import motewatch
from motewatch.cli.examples import EXAMPLES_DIRECTORY
from tests.home_assistant.controlled_sensor import FAULT_LEVEL, NORMAL_LEVEL, attach_sensor
from tests.home_assistant.routes import format_id


def run_episode(sensor):
    """Raise and clear one alarm, and return the interval of Unix time in which it was raised."""
    start_time = time.time()
    sensor.set_level(FAULT_LEVEL)
    end_time = time.time()
    sensor.set_level(NORMAL_LEVEL)
    return start_time, end_time


def check_alarms(home_assistant, route, episodes):
    """Assert that each episode fired one event with its own time, and set the count and time."""
    event_id = format_id(route, "event", "pump_alarm_event")
    home_assistant.wait_until(lambda: len(home_assistant.get_events(event_id)) >= len(episodes))
    events = sorted(home_assistant.get_events(event_id), key=lambda event: event["sequence"])
    assert [event["sequence"] for event in events] == list(range(1, 2 * len(episodes), 2))
    for event, (start_time, end_time) in zip(events, episodes, strict=True):
        assert (event["event_type"], event["design"]) == ("alarm", "pump")
        assert start_time - 2 < datetime.fromisoformat(event["time"]).timestamp() < end_time + 2
    home_assistant.wait_for_state(
        format_id(route, "sensor", "pump_alarm_count"), str(len(episodes))
    )
    last_id = format_id(route, "sensor", "pump_last_alarm")
    home_assistant.wait_until(
        lambda: home_assistant.states[last_id].attributes.get("sequence") == events[-1]["sequence"]
    )
    shown_time = datetime.fromisoformat(home_assistant.states[last_id].state).timestamp()
    assert episodes[-1][0] - 2 < shown_time < episodes[-1][1] + 2


def build_documented_automation(event_id):
    """Return a configuration.yaml with the automation in docs/home-assistant.md."""
    page = (Path(__file__).parents[2] / "docs" / "home-assistant.md").read_text()
    example = page.split("```yaml\n")[1].split("```")[0]
    automation = re.sub(r"event\.motewatch_\w+", event_id, example)
    return f"persistent_notification:\nautomation:\n{textwrap.indent(automation, '  ')}"


def test_alarms_while_the_node_is_unreachable_appear(home_assistant, node, sensor):
    alarm_id = format_id(node, "binary_sensor", "pump_alarm")
    node.disconnect_node()
    home_assistant.wait_for_state(alarm_id, "unavailable")
    episodes = [run_episode(sensor), run_episode(sensor)]
    time.sleep(3)  # so that the time of delivery would fail the check
    node.connect_node()
    check_alarms(home_assistant, node, episodes)
    home_assistant.wait_for_state(alarm_id, "off")


def test_alarms_while_home_assistant_is_down_appear_once(home_assistant, node, sensor):
    episodes = [run_episode(sensor)]
    check_alarms(home_assistant, node, episodes)
    event_id = format_id(node, "event", "pump_alarm_event")
    home_assistant.stop()
    home_assistant.config_path.write_text(build_documented_automation(event_id))
    home_assistant.service_calls.clear()
    episodes += [run_episode(sensor), run_episode(sensor)]
    home_assistant.start()
    home_assistant.wait_for_state(format_id(node, "binary_sensor", "pump_alarm"), "off")
    episodes.append(run_episode(sensor))  # before the birth message, so it overtakes those two
    home_assistant.wait_until(lambda: len(home_assistant.get_events(event_id)) >= len(episodes))
    node.disconnect_node()
    home_assistant.wait_for_state(format_id(node, "binary_sensor", "pump_alarm"), "unavailable")
    node.connect_node()  # repeats them all
    home_assistant.wait_for_state(format_id(node, "binary_sensor", "pump_alarm"), "off")
    episodes.append(run_episode(sensor))
    check_alarms(home_assistant, node, episodes)
    home_assistant.wait_until(lambda: len(home_assistant.service_calls) >= len(episodes) - 1)
    assert [call["message"] for call in home_assistant.service_calls] == [
        f"Pump alarm at {event['time']}" for event in home_assistant.get_events(event_id)[1:]
    ]


def test_restart_ends_the_alarm_and_keeps_its_time(home_assistant, node, sensor):
    alarm_id = format_id(node, "binary_sensor", "pump_alarm")
    decision_id = format_id(node, "sensor", "pump_decision")
    last_id = format_id(node, "sensor", "pump_last_alarm")
    sensor.set_level(FAULT_LEVEL)
    home_assistant.wait_for_state(alarm_id, "on")
    home_assistant.wait_for_state(decision_id, "alarm")
    home_assistant.wait_for_state(format_id(node, "sensor", "pump_evidence"), "100")
    home_assistant.wait_until(lambda: home_assistant.states[last_id].state != "unknown")
    alarm_time = home_assistant.states[last_id].state
    node.board.power_cycle()
    home_assistant.wait_for_state(decision_id, "unknown")
    home_assistant.wait_for_state(alarm_id, "off")
    assert (
        home_assistant.wait_for_state(format_id(node, "sensor", "pump_evidence"), "0")[
            "unit_of_measurement"
        ]
        == "%"
    )
    assert home_assistant.states[last_id].state == alarm_time


def wait_for_number(home_assistant, entity_id):
    """Return an entity's first numeric state with a unit, and that unit."""

    def has_number():
        entity = home_assistant.states.get(entity_id)
        is_known = entity and entity.state not in ("unknown", "unavailable")
        return is_known and "unit_of_measurement" in entity.attributes

    home_assistant.wait_until(has_number)
    entity = home_assistant.states[entity_id]
    return float(entity.state), entity.attributes["unit_of_measurement"]


def test_estimates_and_measured_values_have_units(
    home_assistant, start_node, level_design, tmp_path
):
    readings = {"pump": 0.21, "ranging": -65, "position": (-57, -75, -72)}
    designs = []
    for name, reading in readings.items():
        (tmp_path / f"{name}.py").write_text(f"def read():\n    return {reading}\n")
        design = level_design
        if name != "pump":
            design = motewatch.design(EXAMPLES_DIRECTORY / f"{name}_estimator.toml")
            signal = design.signal.model_copy(update={"rate_hz": 20.0, "stuck_after": 0})
            design = design.model_copy(update={"signal": signal})
        designs.append(attach_sensor(design, name, tmp_path / f"{name}.py"))
    distance = motewatch.replay(designs[1], [readings["ranging"]] * 10)[0].decision
    position = motewatch.replay(designs[2], [readings["position"]] * 5)[0].decision
    route = start_node(*designs)
    expected = {
        "pump_value": (pytest.approx(0.21, abs=0.5 / 4095), "V"),
        "ranging_value": (-65, "dBm"),
        "ranging_decision": (distance, "m"),
        "position_value_2": (-75, "dBm"),
        "position_decision_1": (position[0], "m"),
        "position_decision_2": (position[1], "m"),
    }
    assert {
        name: wait_for_number(home_assistant, format_id(route, "sensor", name)) for name in expected
    } == expected
    assert format_id(route, "event", "ranging_alarm_event") not in home_assistant.states
