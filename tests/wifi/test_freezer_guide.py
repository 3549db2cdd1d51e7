"""The commands of docs/freezer.md run against the virtual board and a loopback broker."""

import json
import math
import shlex

import numpy as np

from motewatch.boards.virtual import VirtualBoard
from tests.collector.fake_board import wait_until
from tests.test_docs import ROOT, find_code_blocks
from tools.mosquitto import Subscriber
from tools.scenarios.freezer import DAY_SAMPLES, generate_freezer

ONSET = 8 * DAY_SAMPLES  # a day after the samples that `record` reads
MAX_DELAY_SAMPLES = 240
PASSWORD = "correct horse"
# A week of virtual time takes minutes, so the same numbers of samples run at 20 Hz.
ARGUMENT_REPLACEMENTS = {
    "--rate 1/min --seconds 604800": "--rate 20 --seconds 504",
    "--false-alarms 1/year": "--false-alarms '1/525600 samples'",
}


def test_guide_commands_announce_node_and_publish_alarm(
    micropython, mosquitto, motewatch, stack, tmp_path, monkeypatch
):
    feed = generate_freezer(np.random.default_rng(0), ONSET + MAX_DELAY_SAMPLES, ONSET)
    board = VirtualBoard(feed, math.inf, None, micropython, access_point=("HomeNetwork", PASSWORD))
    stack.enter_context(board)
    subscriber = stack.enter_context(Subscriber(mosquitto))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MOTEWATCH_PORT", board.port)
    monkeypatch.setenv("MOTEWATCH_WIFI_PASSWORD", PASSWORD)
    commands = "".join(find_code_blocks(ROOT / "docs" / "freezer.md", "sh"))
    replacements = ARGUMENT_REPLACEMENTS | {"mqtt://homeassistant.local": mosquitto.url}
    for documented, replacement in replacements.items():
        assert documented in commands
        commands = commands.replace(documented, replacement)
    for command in commands.splitlines():
        result = motewatch(*shlex.split(command)[1:])
        assert result.status == 0, result.err

    def list_payloads(topic_prefix):
        return [text for topic, text in subscriber.messages if topic.startswith(topic_prefix)]

    alarm_topic = f"motewatch/{board.node}/freezer/last_alarm"
    wait_until(lambda: any(list_payloads(alarm_topic)))
    assert list_payloads(f"homeassistant/event/motewatch_{board.node}/")
    decisions = map(json.loads, list_payloads(f"motewatch/{board.node}/freezer/decision"))
    (alarm_sample,) = {item["sample"] for item in decisions if item["decision"] == "alarm"}
    assert alarm_sample > ONSET
