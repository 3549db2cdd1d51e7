"""Sentinel values, isolated failed reads and long runs of one value, from design to board."""

from datetime import datetime, timedelta

import numpy as np
import pytest

import motewatch as api
from motewatch.playback import Player
from motewatch.recordings.failed_reads import fit_failed_reads
from motewatch.transport import frames
from tests.core.test_library import load_design
from tests.specs import build_recordings_spec
from tools.harness.stand_ins import HARDWARE, build_image_files

GOAL = "--fault-above", 8, "--rate", "1/min", "--false-alarms", "1/year"
FIRMWARE_SCRIPT = """
{hardware}
nan, index = float("nan"), -1
values = {values}
def read():
    global index
    index += 1
    if index >= len(values):
        return None
    if values[index] is None:
        raise OSError(110)
    return values[index]
node = start(read, 8000)
while index < len(values) + 200:
    node.run_iteration()
node.protocol.pending_line_count = 2
while node.protocol.run_step():
    pass
transport = node.protocol.transport
print(transport.output[: transport.length].decode())
"""


def generate_temperatures(seed, count=3000):
    return np.round(np.random.default_rng(seed).normal(4, 0.15, count) * 16) / 16


def generate_flaky(seed, fraction=0.02, count=3000):
    is_failed = np.random.default_rng(seed + 100).random(count) < fraction
    return np.where(is_failed, np.nan, generate_temperatures(seed, count))


def design_from_log(motewatch, tmp_path, values, *options):
    np.savetxt(tmp_path / "log.txt", values, "%g")
    arguments = "--normal", tmp_path / "log.txt", *GOAL, *options, "-o", tmp_path / "d.json"
    assert motewatch("design", *arguments).status == 0
    return api.load(tmp_path / "d.json")


def run_firmware(unix, design, values):
    """Return the entries, the last state and the last heartbeat. None makes `read` raise."""
    signal = design.signal.model_copy(update={"rate_hz": 500.0})
    files = build_image_files([design.model_copy(update={"signal": signal})])
    output = unix.run(FIRMWARE_SCRIPT.format(hardware=HARDWARE, values=values), files)
    received = list(frames.FrameReader().feed(output.encode()))
    return [
        [frame for frame in received if isinstance(frame, kind)]
        for kind in (frames.Entry, frames.State, frames.Heartbeat)
    ]


@pytest.fixture(scope="module")
def flaky_design():
    return api.design(build_recordings_spec([generate_flaky(0)]))


@pytest.mark.parametrize("gain", [1, 16])
def test_missing_value_is_failed_read_everywhere(motewatch, tmp_path, unix, gain):
    values = generate_temperatures(0) * gain - 4 * (gain - 1)
    values = values if gain == 1 else (values - 4).clip(-3, 3) + 4  # integers
    values[150::300] = values[151::300] = 85
    design = design_from_log(motewatch, tmp_path, values, "--missing", 85)
    assert design.signal.missing == (85,)
    assert motewatch("replay", tmp_path / "d.json", tmp_path / "log.txt", "--json").objects == []
    assert api.replay(design, values) == []
    samples = (values if gain == 1 else values.astype(int)).tolist()
    detector = load_design(design)
    assert not detector.update_block(samples)
    assert not any(map(detector.update_sample, samples))
    assert detector.failed_read_count == 40
    entries, states, _ = run_firmware(unix, design, samples)
    assert (entries, states[-1].failed_read_count, states[-1].sample) == ([], 20, 2980)
    events = api.replay(design, [*values[:100], *[85] * 100])
    assert [event.fields for event in events] == [
        {"event": "sensor_fault", "reason": "not a number"}
    ]


def test_isolated_failed_reads_raise_no_event(motewatch, tmp_path):
    design_from_log(motewatch, tmp_path, generate_flaky(0))
    np.savetxt(tmp_path / "unseen.txt", generate_flaky(1, count=20_000), "%g")
    logs = tmp_path / "log.txt", tmp_path / "unseen.txt"
    result = motewatch("replay", tmp_path / "d.json", *logs, "--json")
    assert (result.status, result.objects) == (0, [])


@pytest.mark.parametrize("failed_value", [np.nan, None], ids=["nan", "exception"])
def test_firmware_counts_isolated_failed_reads(unix, flaky_design, failed_value):
    values = generate_flaky(2)
    samples = [failed_value if np.isnan(value) else value for value in values.tolist()]
    entries, states, heartbeats = run_firmware(unix, flaky_design, samples)
    assert (entries, heartbeats[-1].errors) == ([], 0)
    assert states[-1].failed_read_count == np.isnan(values).sum() > 0


def test_firmware_reports_exception_of_sensor_fault(unix, flaky_design):
    entries, states, heartbeats = run_firmware(unix, flaky_design, [4.0, 4.1] + [None] * 50)
    assert (len(entries), states[-1].sensor_fault, heartbeats[-1].errors) == (1, True, 1)


@pytest.mark.parametrize(("fraction", "max_read_count"), [(1, 15), (0.3, 200)])
def test_frequent_failed_reads_are_sensor_fault(flaky_design, fraction, max_read_count):
    events = api.replay(flaky_design, generate_flaky(3, fraction, max_read_count))
    assert events[0].fields["event"] == "sensor_fault"


def test_only_sensor_fault_or_gap_restarts_features(flaky_design):
    def get_phase(values, gap_rows=()):
        player = Player(flaky_design)
        list(player.play(values, gap_rows))
        return player.detector.algorithm.pipeline.phase

    values = generate_temperatures(4, 100)
    assert get_phase(np.insert(values, 60, np.nan)) == 100
    assert get_phase(np.insert(values, 60, [np.nan] * 50)) == 40
    assert get_phase(values, [70]) == 30


def test_outage_is_not_learned_as_normal():
    is_failed = np.zeros(5000, bool)
    is_failed[1000:1500] = True
    assert fit_failed_reads([is_failed]) is None
    is_failed[2000::100] = True
    assert fit_failed_reads([is_failed]).fraction == 30 / 4500


@pytest.mark.parametrize("fraction", [0.001, 0.02, 0.3])
def test_cusum_score_has_mean_ratio_below_one(fraction):
    """E exp(theta score) <= 1 at theta = log(1e9) / threshold is Lorden's bound on the ARL."""
    fitted = fit_failed_reads([np.random.default_rng(0).random(200_000) < fraction])
    ratios = np.exp(np.log(1e9) / fitted.threshold * np.array([fitted.score, -16]))
    assert ratios @ [fraction, 1 - fraction] <= 1


def test_signal_that_holds_its_value_is_not_stuck(motewatch, tmp_path):
    def generate_changes(seed):
        rng = np.random.default_rng(seed)
        durations = rng.integers(5, 150, 600)  # in periods of 10 s
        return durations, 20 + np.round(4 * np.sin(np.arange(600) / 3)) / 10

    durations, values = generate_changes(0)
    times = [datetime(2026, 3, 1) + timedelta(seconds=10 * int(n)) for n in durations.cumsum()]
    rows = [
        f"sensor.a,{value:.1f},{time.isoformat()}Z"
        for value, time in zip(values, times, strict=True)
    ]
    (tmp_path / "export.csv").write_text("\n".join(["entity_id,state,last_changed", *rows]))
    options = "--rate", 0.1, "--fault-above", 26, "--false-alarms", "1/year"
    status = motewatch(
        "design", "--normal", tmp_path / "export.csv", *options, "-o", tmp_path / "d.json"
    ).status
    durations, values = generate_changes(1)
    polled = np.repeat(values, durations)
    design = api.load(tmp_path / "d.json")
    assert (status, api.replay(design, polled)) == (0, [])
    events = api.replay(design, np.full(2 * design.signal.stuck_after, 20.0))
    assert "stuck" in [event.fields.get("reason") for event in events]
