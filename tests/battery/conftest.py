import pytest

import motewatch as api
from tests.specs import LEVEL_ALARM, SENSOR, replace_tables
from tests.wifi.conftest import broker, mosquitto, stack  # noqa: F401


@pytest.fixture(scope="session")
def design():
    """An alarm on pin 26 at one sample a minute."""
    return api.design(replace_tables(LEVEL_ALARM, sensor=SENSOR | {"rate_hz": 1 / 60}))
