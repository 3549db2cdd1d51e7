from contextlib import ExitStack

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.firmware import link_script
from motewatch.boards.virtual import VirtualBoard
from motewatch.transport.mqtt_settings import BrokerSettings
from tests.specs import LEVEL_ALARM, replace_tables
from tools.mosquitto import Mosquitto
from tools.wifi_soak import build_wifi_files


@pytest.fixture(scope="session")
def design():
    """An alarm on pin 26 at 100 Hz."""
    return api.design(replace_tables(LEVEL_ALARM, sensor=LEVEL_ALARM["sensor"] | {"rate_hz": 100}))


@pytest.fixture
def readings():
    """Two temporary mean shifts and a failed read."""
    values = np.random.default_rng(0).normal(0.2, 0.05, 3000)
    values[500:1000] += 0.6
    values[2000:2300] += 0.6
    values[1500] = np.nan
    return values


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
def mosquitto(tmp_path, stack):
    return stack.enter_context(Mosquitto(tmp_path))


@pytest.fixture
def broker(mosquitto):
    return BrokerSettings.from_url(mosquitto.url, {})


@pytest.fixture
def start_node(design, micropython, stack):
    """Returns a running virtual Wi-Fi node, without the time that `flash` takes."""

    def start_board(
        broker, feed=None, speed=1.0, designs=(design,), boot_script=None, **network_options
    ):
        board = VirtualBoard(feed, speed, micropython=micropython)
        board.files = build_wifi_files(Bundle(designs), board.node, broker, **network_options)
        if boot_script:
            board.files["boot.py"] = link_script(boot_script).encode()
        return stack.enter_context(board)

    return start_board
