from contextlib import ExitStack, closing

import pytest

import motewatch
from motewatch.boards.bundle import Bundle
from tests.home_assistant.controlled_sensor import NORMAL_LEVEL, ControlledSensor, attach_sensor
from tests.home_assistant.routes import ROUTES, format_id
from tests.runtimes.plugin import require_runtime
from tests.specs import LEVEL_ALARM, replace_tables
from tools.harness.home_assistant.instance import HomeAssistant, install_home_assistant
from tools.mosquitto import Mosquitto, find_mosquitto


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    require_runtime(find_mosquitto)
    with Mosquitto(tmp_path_factory.mktemp("broker")) as running:
        yield running


@pytest.fixture(scope="session")
def shared_instance(broker, tmp_path_factory):
    require_runtime(install_home_assistant)
    with HomeAssistant(tmp_path_factory.mktemp("home_assistant"), broker.port) as instance:
        yield instance


@pytest.fixture
def home_assistant(shared_instance):
    """The running instance. The test fails if Home Assistant objects to a message or a template."""
    shared_instance.warnings.clear()
    yield shared_instance
    keywords = ("mqtt", "template", "motewatch")
    assert not [
        warning
        for warning in shared_instance.warnings
        if any(keyword in warning.lower() for keyword in keywords)
    ]


@pytest.fixture(params=ROUTES)
def start_node(request, broker, micropython, tmp_path):
    """Starts a virtual board with the given designs, on each route in turn."""
    with ExitStack() as routes:
        yield lambda *designs: routes.enter_context(
            ROUTES[request.param](Bundle(designs), broker, tmp_path)
        )


@pytest.fixture(scope="module")
def level_design():
    sensor = {"range": [0.0, 1.0], "bits": 12, "rate_hz": 100, "unit": "V"}
    return motewatch.design(replace_tables(LEVEL_ALARM, sensor=sensor))


@pytest.fixture
def sensor(tmp_path):
    with closing(ControlledSensor(tmp_path / "level.py", NORMAL_LEVEL)) as controlled:
        yield controlled


@pytest.fixture
def node(home_assistant, start_node, level_design, sensor):
    """A node with the alarm "pump", which Home Assistant has discovered."""
    route = start_node(attach_sensor(level_design, "pump", sensor.path))
    home_assistant.wait_for_state(format_id(route, "binary_sensor", "pump_alarm"), "off")
    home_assistant.wait_for_state(format_id(route, "sensor", "pump_alarm_count"), "0")
    return route
