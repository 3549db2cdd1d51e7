"""A Wi-Fi node's alarm topics, as any subscriber receives them."""

import json

import numpy as np

import motewatch as api
from motewatch_core.wire import ALARM_LOG_LENGTH
from tests.collector.fake_board import wait_until
from tests.specs import VARIANCE_TEST
from tools.mosquitto import Subscriber


def test_each_run_of_faults_is_one_alarm_and_the_latest_are_repeated(start_node, broker, mosquitto):
    design, episode_count = api.design(VARIANCE_TEST), ALARM_LOG_LENGTH + 8
    window = design.rule.window
    feed = np.tile(np.repeat([0.9, 0.9, 0.0], window), episode_count)
    expected = list(range(1, 3 * episode_count, 3))

    def get_sequences():
        return [json.loads(item)["sequence"] for item in subscriber.get_payloads("/alarm")]

    with Subscriber(mosquitto) as subscriber:
        start_node(broker, feed, speed=100.0, designs=[design])
        wait_until(lambda: expected[-1] in get_sequences())
        assert list(dict.fromkeys(get_sequences())) == expected
        subscriber.messages.clear()
        subscriber.client.publish("homeassistant/status", "online", qos=1)
        wait_until(lambda: expected[-1] in get_sequences())
        assert get_sequences()[-ALARM_LOG_LENGTH:] == expected[-ALARM_LOG_LENGTH:]
        assert expected[-ALARM_LOG_LENGTH - 1] not in get_sequences()
        assert set(subscriber.get_payloads("/alarm_count")) == {str(episode_count)}
