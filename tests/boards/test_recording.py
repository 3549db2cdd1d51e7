from pathlib import Path

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.recording import SampleRateError, record_sensor
from motewatch.schema.signal import Source
from motewatch.transport.identify import identify_board

EXAMPLE = Path(api.__file__).with_name("examples") / "tmp102.py"


def test_pin_is_recorded_exactly_and_the_design_restarts(motewatch, virtual_board, level, tmp_path):
    feed = np.random.default_rng(0).integers(0, 65536, 700).astype(float)
    feed[300] = np.nan
    board = virtual_board(feed, files=Bundle([api.load(level)]).build_files())
    path = tmp_path / "log.csv"
    result = motewatch(
        "record", "--port", board.port, "--pin", 27, "--rate", "1kHz", "--seconds", 0.5, "-o", path
    )
    assert result.status == 0, result.err
    log = api.read_log(path)
    np.testing.assert_array_equal(log.values[:, 0], feed[:500])
    assert (log.rate_hz, log.setup["pin"]) == (1000, 27)
    assert list(identify_board(board.port).designs) == ["level"]


def test_several_values_with_a_driver_prints_and_gaps(motewatch, virtual_board, tmp_path):
    (tmp_path / "chips").mkdir()
    (tmp_path / "chips/__init__.py").write_text("HALF = 0.5")
    (tmp_path / "my sensor.py").write_text(
        """\ufeffimport time, chips
count = -1
def read():
    global count
    count += 1
    print("debug output", end="")
    if count == 1: return None
    if count == 2: raise OSError(5)
    if count == 3: time.sleep_ms(35)
    return count, count * chips.HALF
"""
    )
    (tmp_path / "logs").mkdir()
    path = tmp_path / "logs/log.csv"
    result = motewatch(
        *("record", "--port", virtual_board().port, "--rate", 100, "--seconds", 0.08, "-o", path),
        *("--sensor", tmp_path / "my sensor.py", "--with", tmp_path / "chips", "--unit", "g"),
    )
    assert path.read_text().splitlines() == [
        '# motewatch {"rate_hz": 100.0, "unit": "g", "file": "../my sensor.py",'
        ' "drivers": ["../chips"]}',
        "time_s,value1,value2",
        *("0,0,0", "0.02,,", "0.03,3,1.5", "0.04,,", "0.05,,", "0.06,4,2", "0.07,5,2.5"),
    ]
    assert "2 samples were missed" in result.err
    assert "1 reads failed" in result.err


def test_an_interrupted_recording_keeps_its_readings(virtual_board, tmp_path):
    def progress(stage, fraction):
        if stage.startswith("recording") and fraction >= 0.001:
            raise KeyboardInterrupt

    path = tmp_path / "log.csv"
    board = virtual_board(speed=20)
    result = record_sensor(board.port, Source(pin=26), 100, 1000, path, progress=progress)
    assert result.stop_reason == "interrupted"
    assert 100 < len(api.read_log(path).values) == result.sample_count <= 120


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (EXAMPLE.read_text(), "ENODEV"),
        ("def read(): return '21.5'", "must return numbers"),
        ("import sys; sys.exit()", "sys.exit()"),
    ],
    ids=["unwired", "text", "exits"],
)
def test_a_sensor_with_no_readings_leaves_the_old_log(
    text, expected_message, motewatch, virtual_board, tmp_path
):
    (tmp_path / "probe.py").write_text(text)
    path = tmp_path / "log.csv"
    path.write_text("previous log")
    result = motewatch(
        *("record", "--port", virtual_board().port, "--sensor", tmp_path / "probe.py"),
        *("--rate", 10, "--seconds", 1000, "-o", path),
    )
    assert result.status == 2
    assert expected_message in result.err
    assert path.read_text() == "previous log"


def test_the_i2c_example_gives_the_temperatures_of_its_data_sheet(unix):
    script = """
import sys
registers = iter((0x7FF0, 0x1900, 0x0040, 0x0000, 0xFFC0, 0xC900))
class machine:
    Pin = int
    class I2C:
        def __init__(self, *args, **pins): pass
        def readfrom_mem_into(self, address, register, buffer):
            assert (address, register) == (0x48, 0)
            buffer[:] = next(registers).to_bytes(2, "big")
sys.modules["machine"] = machine
import tmp102
print([tmp102.read() for _ in range(6)])
"""
    output = unix.run(script, {"tmp102.py": EXAMPLE.read_bytes()})
    assert output.strip() == "[127.9375, 25.0, 0.25, 0.0, -0.25, -55.0]"


@pytest.mark.parametrize("duration_s", [0.5, 1000])
def test_unsustainable_rate_is_reported_with_the_achieved_rate(duration_s, virtual_board, tmp_path):
    sensor_path, path = tmp_path / "slow.py", tmp_path / "log.csv"
    sensor_path.write_text("import time\ndef read():\n    time.sleep_us(950)\n    return 1")
    with pytest.raises(SampleRateError, match="--rate 10000") as raised:
        record_sensor(virtual_board().port, Source(file=sensor_path), 10_000, duration_s, path)
    assert 900 < raised.value.achieved_rate_hz < 1e6 / 940
    assert not path.exists()
    assert 4000 < len((tmp_path / "log.partial.csv").read_text().splitlines()) < 21_000
