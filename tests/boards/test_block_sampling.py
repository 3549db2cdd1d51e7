"""Choosing sensors and channels, and recording and flashing block sensors on a virtual board."""

import numpy as np
import pytest
from scipy.io import wavfile

import motewatch as api
from motewatch.boards.block_sampling import build_driver_settings
from motewatch.boards.bundle import Bundle
from motewatch.boards.log_formats import open_log_format
from motewatch.boards.log_writer import LogWriter
from motewatch.schema.signal import Source
from tests.specs import LEVEL_ALARM, replace_tables

# Two ramps, on a clock that is 4% slow. Rows 3,000 to 3,299 are lost in an overflow.
BLOCK_SENSOR = """
import time
CHANNEL_COUNT = 2
BUFFER_ROWS = 400
origin = None
def count_rows():
    return time.ticks_diff(time.ticks_us(), origin) * 96 // 100_000
def start_sampling(rate_hz):
    global origin, row
    origin = time.ticks_us() if origin is None or row < 3000 else origin
    row = count_rows()
def read_block(samples):
    global row
    if 3000 <= row < 3300:
        time.sleep_ms(320)
        return -1
    count = min(count_rows() - row, len(samples) // 2)
    for index in range(count):
        samples[2 * index], samples[2 * index + 1] = row + index, -row - index
    row += count
    return count
"""


def design_level(**sensor_keys):
    spec = replace_tables(LEVEL_ALARM, sensor=LEVEL_ALARM["sensor"] | sensor_keys)
    return api.design(spec).model_copy(update={"name": repr(sensor_keys)})


@pytest.mark.parametrize(
    "options",
    [
        ("--sensor", "i2s", "--rate", 16000),
        ("--sensor", "i2s:sck=10,ws=11,sd=12", "--rate", 100),
        ("--sensor", "adxl345", "--rate", 3200),
        ("--sensor", "adxl345", "--rate", 1000),
        ("--sensor", "mpu6050:sck=2,mosi=3,miso=4,cs=5", "--rate", 100),
        ("--sensor", "mpu6050:range=3", "--rate", 100),
        ("--sensor", "mpu6050:address=0x10", "--rate", 100),
        ("--sensor", "lis3dh:sda=4,scl=4", "--rate", 100),
        ("--sensor", "lis3dh", "--rate", 100, "--unit", "m/s2"),
        ("--pin", "26,26", "--rate", 100),
        ("--pin", "26,27", "--rate", 300_000),
    ],
    ids=lambda options: " ".join(map(str, options)),
)
def test_impossible_sensor_is_refused_before_a_board_is_opened(options, motewatch, tmp_path):
    port = tmp_path / "absent"
    result = motewatch("record", *options, "--seconds", 1, "--port", port, "-o", tmp_path / "a.csv")
    assert result.status == 2
    assert str(port) not in result.err


@pytest.mark.parametrize("rate_hz", [201, 732, 733, 1000, 44_100, 166_000])
def test_adc_divider_gives_the_rate(rate_hz):
    options = build_driver_settings(Source(pins=(26, 27, 28)), rate_hz)["options"]
    period_cycles = max(1 + options["divider"] / 256, 96)
    assert options["divider"] < 1 << 24
    tolerance = 0.01 if period_cycles == 96 else 1e-4
    assert 48e6 / period_cycles / 3 / options["oversampling"] == pytest.approx(rate_hz, tolerance)


def test_pins_share_dma_unless_something_else_needs_the_adc(tmp_path):
    first, second = design_level(pin=27), design_level(pin=26, bits=10)
    owner, other = Bundle([first, second]).contents["samplers"]
    assert owner["sensor"]["driver"]["options"]["pins"] == (27, 26)
    assert [(tap["channels"], tap["designs"]) for tap in owner["block_taps"]] == [
        ([0], [0]),
        ([1], [1]),
    ]
    assert other["block_taps"] == []

    (tmp_path / "battery.py").write_text("from machine import ADC\nread = ADC(29).read_u16")
    for third in (design_level(rate_hz=10), design_level(pin=None, file=tmp_path / "battery.py")):
        samplers = Bundle([first, third.model_copy(update={"name": "third"})]).contents["samplers"]
        assert not any("driver" in sampler["sensor"] for sampler in samplers)


@pytest.mark.parametrize("channels", [(), (0,), (4,), (1, 2)])
def test_channels_must_match_design_and_sensor(level, channels):
    with pytest.raises(api.InputError, match="--channel"):
        Bundle([api.load(level)], Source(device="mpu6050"), channels=channels)


def test_flash_takes_the_chosen_one_of_several_pins(
    motewatch, virtual_board, level, readings, collect_decisions, tmp_path
):
    values = readings[np.isfinite(readings)]
    board = virtual_board(np.column_stack([np.full_like(values, 0.9), values]))
    options = "--pin", 27, "--pin", 26, "--channel", 2, "--db", tmp_path / "events.db"
    result = motewatch("flash", level, "--port", board.port, *options)
    assert result.status == 0, result.err
    expected = api.replay(api.load(level), values)
    assert collect_decisions(board, len(values)) == {"level": expected}


@pytest.mark.parametrize("suffix", [".csv", ".wav", ".npy"])
def test_own_block_sensor_is_recorded_in_segments(suffix, motewatch, virtual_board, tmp_path):
    (tmp_path / "ramps.py").write_text(BLOCK_SENSOR)
    path = tmp_path / f"log{suffix}"
    result = motewatch(
        *("record", "--port", virtual_board().port, "--sensor", tmp_path / "ramps.py"),
        *("--rate", 1000, "--seconds", 4, "-o", path, "--json"),
    )
    assert result.status == 0, result.err
    log = api.read_log(path)
    first, second = log.segments
    np.testing.assert_array_equal(first, np.arange(len(first))[:, None] * [1, -1])
    np.testing.assert_array_equal(np.diff(second, axis=0), [[1, -1]] * (len(second) - 1))
    (summary,) = result.objects
    assert summary["segments"] == 2
    assert summary["missed"] == pytest.approx(second[0, 0] - first[-1, 0], rel=0.06)
    assert log.rate_hz == summary["rate_hz"] == pytest.approx(960, rel=0.002)
    assert log.setup["file"] == "ramps.py"


@pytest.mark.parametrize("suffix", [".csv", ".wav", ".npy"])
@pytest.mark.parametrize(
    ("sensor", "scale", "rows"),
    [
        ({"pins": [26, 27]}, 1, [[0, 65535], [32768, 17]]),
        ({"device": "adxl345"}, 1 / 256, [[-128, 0.5], [1 / 256, 127]]),
        ({"file": "room.py"}, None, [[21.5, -1e6], [0.125, 3]]),
    ],
    ids=["pins", "device", "file"],
)
def test_each_format_is_readable_before_it_is_committed(suffix, sensor, scale, rows, tmp_path):
    path, rows = tmp_path / f"log{suffix}", np.array(rows, float)
    with LogWriter(path) as writer:
        log_format = open_log_format(path, writer, {"rate_hz": 100.5} | sensor, 2, scale)
        log_format.append_rows(0, rows)
        log_format.append_gap(range(2, 4), is_pause=True)
        log_format.append_rows(4, rows)
        log_format.append_gap(range(6, 500), is_pause=True)
        log_format.append_rows(500, rows)
        log = api.read_log(writer.partial_path)
    first, second = log.segments
    np.testing.assert_array_equal(first, [*rows, *np.full((2, 2), np.nan), *rows])
    np.testing.assert_array_equal(second, rows)
    assert log.setup == {"rate_hz": 100.5} | sensor
    if suffix == ".npy":
        np.testing.assert_array_equal(np.load(writer.partial_path), np.tile(rows, (3, 1)))
    elif suffix == ".wav":
        with pytest.warns(wavfile.WavFileWarning):  # for the metadata's chunk
            assert wavfile.read(writer.partial_path)[1].shape == (6, 2)
