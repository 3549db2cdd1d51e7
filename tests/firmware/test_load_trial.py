"""`flash` on a virtual board whose sensor takes a known time to read."""

import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.flashing import flash
from motewatch.boards.load_trial import OverloadError
from motewatch.schema.signal import Source
from tests.specs import LEVEL_ALARM, replace_tables

SLOW_SENSOR = "import time\ndef read():\n    time.sleep_ms(4)\n    return 0.2"


def test_flash_refuses_overload_and_accepts_the_rate_that_it_names(virtual_board, tmp_path):
    sensor_path = tmp_path / "slow.py"
    sensor_path.write_text(SLOW_SENSOR)

    def build_bundle(rate_hz):
        spec = replace_tables(LEVEL_ALARM, sensor=LEVEL_ALARM["sensor"] | {"rate_hz": rate_hz})
        return Bundle([api.design(spec)], Source(file=sensor_path))

    board = virtual_board(speed=10)
    with pytest.raises(OverloadError) as raised:
        flash(board.port, build_bundle(1000))
    assert raised.value.missed_fraction == pytest.approx(0.75, abs=0.02)
    (rate_hz,) = raised.value.sustainable_rates_hz.values()
    assert 190 <= rate_hz <= 250
    assert flash(board.port, build_bundle(rate_hz)).missed_count == 0
