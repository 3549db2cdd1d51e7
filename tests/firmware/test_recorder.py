"""The recorder under overload, and after its host dies."""

import signal
import struct
import subprocess
import sys
from base64 import b64decode

import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.sampling import build_clock_settings
from motewatch.transport.identify import identify_board
from tests.specs import LEVEL_ALARM
from tools.harness.stand_ins import HARDWARE

HOST_SCRIPT = """
import sys
from motewatch.boards.repl import connect_repl
from motewatch.boards.sample_stream import stream_samples
from motewatch.boards.staging import stage_files
from motewatch.common.progress import ignore_progress
with connect_repl(sys.argv[1]) as repl, stage_files(repl, {}, ignore_progress):
    for reading in stream_samples(repl, {"pin": 26}, 100, int(sys.argv[2])):
        if reading.period == 0:
            print("recording", flush=True)
"""


def test_overloaded_recorder_labels_each_sample_with_its_period(unix):
    clock = build_clock_settings(10_000, (0, 1, 0xFFFF))
    script = f"""{HARDWARE}
from motewatch_node import recorder
def read_period():
    period = hardware.us // 100
    hardware.sleep_us(450 if period % 7 == 0 else 90)
    return period
class Stub:
    has_uart_fifo = False
    def __init__(self, *arguments): pass
    def poll_keepalive(self): return True
recorder.SerialTransport = recorder.HostLease = Stub
recorder.open_sensor = lambda settings: read_period
recorder.Recorder({{"sensor": {{}}, "block": 256, "clock": {clock}}}).stream_samples(5000, None)
"""
    sample_count = 0
    for line in unix.run(script).splitlines():
        first_period, encoded_codes = line.removeprefix("@").split(" b", 1)
        periods = [value for (value,) in struct.iter_unpack("<H", b64decode(encoded_codes))]
        assert periods == list(range(int(first_period), int(first_period) + len(periods)))
        sample_count += len(periods)
    assert 2000 < sample_count < 4000


@pytest.mark.parametrize("period_count", [100_000, 200], ids=["mid-recording", "near the end"])
def test_board_resumes_designs_after_host_is_killed(virtual_board, period_count):
    bundle = Bundle([api.design(LEVEL_ALARM)])
    board = virtual_board(speed=1, files=bundle.build_files())
    command = [sys.executable, "-c", HOST_SCRIPT, board.port, str(period_count)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        first_line = host.stdout.readline()
        host.send_signal(signal.SIGKILL)
    assert first_line == "recording\n"
    assert identify_board(board.port, 30).designs == bundle.design_hashes
