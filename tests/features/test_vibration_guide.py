"""The commands of docs/vibration.md run against the virtual board."""

import re
import shlex
import subprocess
import sys

import numpy as np

from tests.test_docs import ROOT, find_code_blocks
from tools.scenarios.vibration import RATE_HZ, generate_recording

ONSET = 130_000  # after the samples that `record` reads
TONE_HZ = 9100


def test_guide_commands_raise_an_alarm_that_names_the_band(
    micropython, motewatch, tmp_path, monkeypatch
):
    codes = generate_recording(np.random.default_rng(0), "tonal", ONSET + 10_000)
    codes[ONSET:] += 50 * np.sin(2 * np.pi * TONE_HZ / RATE_HZ * np.arange(10_000))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(micropython.parent), prepend=":")
    np.savetxt("feed.csv", 16 * codes, "%.0f")
    simulate = [sys.executable, "-m", "motewatch", "simulate", "--feed", "feed.csv"]
    (commands,) = find_code_blocks(ROOT / "docs" / "vibration.md", "sh")
    with subprocess.Popen(
        [*simulate, "--speed", "max"], text=True, stdout=subprocess.PIPE
    ) as board:
        try:
            monkeypatch.setenv("MOTEWATCH_PORT", board.stdout.readline().strip())
            for command in commands.splitlines():
                result = motewatch(*shlex.split(command)[1:])
                assert result.status == 0, result.err
        finally:
            board.terminate()
    alarm = re.search(r"reading ([\d,]+)  alarm .* at (\d+)-(\d+) Hz", result.out)
    assert alarm, result.out
    sample, low, high = (int(text.replace(",", "")) for text in alarm.groups())
    assert ONSET < sample <= ONSET + 1500
    assert low < TONE_HZ < high
