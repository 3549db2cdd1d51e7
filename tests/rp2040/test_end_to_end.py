"""Design from recordings, flash, and collect, on real rp2 firmware."""

import ast
from pathlib import Path

import numpy as np
import pytest

import motewatch as api
from motewatch.boards.block_sampling import BUFFER_DURATION_S
from motewatch.boards.bundle import Bundle
from motewatch.boards.flashing import flash
from motewatch.boards.load_trial import MAX_MISSED_FRACTION, OverloadError
from motewatch.cli import main
from motewatch.schema.signal import Source
from motewatch.transport.identify import identify_board
from motewatch_core.native import BYTECODE_SUFFIX
from tools.datasets import DATA_DIRECTORY
from tools.harness.rp2040.board import EmulatedPico
from tools.harness.rp2040.build import MICROPYTHON_VERSIONS

ADC_PIN, LED_PIN = 26, 25
RATE_HZ = 200
OVERLOAD_RATE_HZ = 90_000
REFUSED_RATE_HZ = 400_000
SEGMENT_LENGTH = 400


@pytest.fixture(scope="module")
def fan_codes():
    """A fan's x acceleration at low and medium speed, as 12-bit codes of 1/2048 g.

    Where the recordings are absent, these are generated: a noisy sine with two amplitudes.
    """
    paths = [DATA_DIRECTORY / "fan" / f"{name}.csv" for name in ("low", "medium")]
    if all(map(Path.exists, paths)):
        recordings = [np.loadtxt(path, delimiter=",", usecols=0) for path in paths]
    else:
        rng, vibration = np.random.default_rng(0), np.sin(1.3 * np.arange(12_000))
        recordings = [size * rng.normal(vibration, 0.5) for size in (0.02, 0.06)]
    return [np.rint(2048 + 2048 * values).astype(int) for values in recordings]


def write_log(path, codes):
    """Write 12-bit `codes` as the values that `ADC.read_u16` returns for them."""
    np.savetxt(path, codes << 4 | codes >> 8, fmt="%d")
    return str(path)


@pytest.fixture(scope="module")
def design_path(fan_codes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("fan")
    path = directory / "fan.json"
    normal_path = write_log(directory / "low.csv", fan_codes[0])
    fault_path = write_log(directory / "medium.csv", fan_codes[1])
    goal = ["--rate", str(RATE_HZ), "--false-alarms", "1/1e6 samples"]
    assert main(["design", "--normal", normal_path, "--fault", fault_path, *goal, f"-o{path}"]) == 0
    return path


@pytest.mark.parametrize("version", MICROPYTHON_VERSIONS)
def test_stored_decisions_equal_replay(
    emulated_pico, motewatch, version, design_path, fan_codes, tmp_path
):
    low, medium = (codes[: 2 * SEGMENT_LENGTH].reshape(2, -1) for codes in fan_codes)
    codes = np.concatenate([low[0], medium[0], low[1], medium[1]])
    replay = motewatch("replay", design_path, write_log(tmp_path / "input.csv", codes), "--json")
    expected = [(row["sample"], row["decision"]) for row in replay.objects if "decision" in row]
    assert [decision for _, decision in expected] == ["alarm", "clear", "alarm"]

    board = emulated_pico(version, {ADC_PIN: fan_codes[0]})
    options = ("--port", board.port, "--db", tmp_path / "events.db")
    result = motewatch("flash", design_path, "--pin", ADC_PIN, "--alarm-pin", "LED", *options)
    assert result.status == 0, result.err
    # The fault continues after `codes`, so that there are no further decisions.
    board.power_cycle({ADC_PIN: np.concatenate([codes, fan_codes[1]])})
    status = board.wait_until(lambda status: status.conversion_counts[0] > len(codes))
    assert status.high_pins == [LED_PIN]
    assert motewatch("collect", "--seconds", 8, *options).status == 0

    events = motewatch("events", "--json", *options[2:]).objects
    stored = [(event["sample"], event["decision"]) for event in events if "decision" in event]
    assert [row for row in stored if row[0] <= len(codes)] == expected
    assert read_heartbeat(board).heartbeat.missed == 0
    module_names = ast.literal_eval(board.run_script("import sys; print(list(sys.modules))"))
    assert {"motewatch_core.feature_kernels", "motewatch_core.chart_kernels"} <= set(module_names)
    assert not [name for name in module_names if name.endswith(BYTECODE_SUFFIX)]


def read_heartbeat(board):
    identity = identify_board(board.port, timeout_s=60)
    assert identity
    assert identity.heartbeat.errors == 0
    return identity


def build_bundle(design_path, rate_hz):
    design = api.load(design_path)
    signal = design.signal.model_copy(update={"rate_hz": rate_hz})
    return Bundle([design.model_copy(update={"signal": signal})], Source(pin=ADC_PIN))


def count_samples(board, rate_hz):
    """Run for 4 emulated seconds, and return the samples that were taken and missed.

    Their sum must cover the elapsed time, but for the rows that wait in the sensor's buffer.
    """
    start_s = board.wait_until(lambda status: status.conversion_counts[0]).time_s
    request_s = board.wait_until(lambda status: status.time_s > start_s + 4).time_s
    identity = read_heartbeat(board)
    taken_count, missed_count = identity.states[0].sample, identity.heartbeat.missed
    end_s = start_s + (taken_count + missed_count) / rate_hz
    print(f"{rate_hz:g} Hz: {taken_count} taken, {missed_count} missed, {end_s=}, {request_s=}")
    assert request_s - BUFFER_DURATION_S < end_s < board.get_status().time_s + 0.05
    return taken_count, missed_count


def test_board_sustains_the_rate_that_a_refusal_names(emulated_pico, design_path, fan_codes):
    options = {"adc_codes": {ADC_PIN: fan_codes[0]}, "model_flash_cache": True}
    installed = build_bundle(design_path, RATE_HZ)
    with EmulatedPico(files=installed.build_files(), **options) as board:
        with pytest.raises(OverloadError) as error_info:
            flash(board.port, build_bundle(design_path, REFUSED_RATE_HZ))
        assert read_heartbeat(board).designs == installed.design_hashes
    (rate_hz,) = error_info.value.sustainable_rates_hz.values()
    assert RATE_HZ < rate_hz < REFUSED_RATE_HZ

    board = emulated_pico(files=build_bundle(design_path, rate_hz).build_files(), **options)
    assert count_samples(board, rate_hz)[1] == 0


def test_overloaded_board_keeps_sampling_and_counts_what_it_misses(
    emulated_pico, design_path, fan_codes
):
    files = build_bundle(design_path, OVERLOAD_RATE_HZ).build_files()  # with no load check
    board = emulated_pico(adc_codes={ADC_PIN: fan_codes[0]}, files=files, model_flash_cache=True)
    taken_count, missed_count = count_samples(board, OVERLOAD_RATE_HZ)
    assert taken_count > missed_count > MAX_MISSED_FRACTION * taken_count
