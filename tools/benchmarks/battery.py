"""The time awake for one sample of a default design, on the emulated RP2040.

    python -m tools.benchmarks.battery

The sleeps, the check-in and RTC memory are stand-ins, which take no time. A wake from deep sleep is
timed from the import of the firmware, so it leaves out the boot of the chip and of MicroPython.
"""

import json
import statistics

import numpy as np

import motewatch
from motewatch.boards.bundle import Bundle
from motewatch.boards.firmware import link_script
from motewatch.boards.sleep import SLEEP_MODES, SleepSettings
from motewatch.schema.design import Design
from tools.harness.rp2040.board import EmulatedPico

WAKE_COUNTS = {"light": 50, "deep": 1}
SCRIPT = """
import gc, machine, sys, time

class Suspended(BaseException): pass

class CheckIn:
    is_delivered = True
    def __init__(self, *arguments): pass
    run_step = close = extend_for_host = __init__

class Hardware:
    CheckIn = CheckIn
    DEEPSLEEP_RESET = 4
    Pin, ADC = machine.Pin, machine.ADC
    unique_id = staticmethod(machine.unique_id)
    cause, data, start_us, durations_us = 0, b"", 0, []
    def reset_cause(self): return self.cause
    def RTC(self): return self
    def memory(self, data=None):
        self.data = data or self.data
        return self.data
    def record_wake(self):
        self.durations_us.append(time.ticks_diff(time.ticks_us(), self.start_us))
        sys.modules["motewatch_node.node"].running.protocol.uptime_s += 60
    def lightsleep(self, duration_ms):
        self.record_wake()
        if len(self.durations_us) > WAKE_COUNT: raise Suspended
        self.start_us = time.ticks_us()
    def deepsleep(self, duration_ms):
        self.record_wake()
        self.cause = 4
        date = list(machine.RTC().datetime())
        date[5] += 1
        date[6] += 1  # setting the clock drops the fraction of a second
        machine.RTC().datetime(date)
        raise Suspended

sys.modules["machine"] = hardware = Hardware()
sys.path.insert(0, "motewatch/current")
while len(hardware.durations_us) <= WAKE_COUNT:
    for name in list(sys.modules):
        if name.startswith("motewatch"): del sys.modules[name]
    sys.modules["motewatch_node.sleep_check_in"] = hardware
    gc.collect()
    hardware.start_us = time.ticks_us()
    try:
        __import__("motewatch_node.node").node.main("motewatch/current")
    except Suspended:
        pass
node = sys.modules["motewatch_node.node"].running
print()
print([node.detectors[0].sample_count, len(hardware.data)] + hardware.durations_us[1:])
"""


def measure_wakes(design: Design, mode: str, codes: np.ndarray) -> dict[str, float]:
    """Return the median and mean time awake, and the RTC memory in use."""
    files = Bundle([design], sleep=SleepSettings(mode, 86_400, startup_ms=0)).build_files()
    del files["main.py"]
    with EmulatedPico(adc_codes={26: codes}, files=files, model_flash_cache=True) as board:
        output = board.run_script(link_script(SCRIPT.replace("WAKE_COUNT", str(WAKE_COUNTS[mode]))))
    sample_count, rtc_bytes, *durations_us = json.loads(output.splitlines()[-1])
    if sample_count != len(durations_us) + 1:
        raise RuntimeError(f"{len(durations_us)} wakes took {sample_count - 1} samples")
    return {
        "median_ms": statistics.median(durations_us) / 1000,
        "mean_ms": statistics.mean(durations_us) / 1000,
        "rtc_bytes": rtc_bytes,
    }


def main() -> None:
    codes = np.random.default_rng(0).normal(1250, 20, 20_000).round().astype(int)
    design = motewatch.design(
        {
            "kind": "alarm",
            "sensor": {"pin": 26, "rate_hz": 1 / 60},
            "normal": {"recordings": 16.0 * codes},
            "goal": {"false_alarms": "1/year"},
        }
    )
    for mode in SLEEP_MODES:
        print(mode, measure_wakes(design, mode, codes), flush=True)


if __name__ == "__main__":
    main()
