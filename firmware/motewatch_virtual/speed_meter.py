"""Measures the ratio of virtual to real time, and reports it to the host in a file."""

import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WINDOW_US = 2_000_000  # of real time
MAX_GAP_US = 500_000  # a longer gap between clock steps means that the board idled in the REPL

_report_file: "Any" = None
_speed = 0.0
_virtual_start_us = _real_start_us = _real_step_us = 0


def open_report(path: str) -> None:
    global _report_file
    _report_file = open(path, "w")  # noqa: SIM115


def record_step(virtual_us: int, speed: float) -> None:
    """Note a clock step. After each window, write the requested and the measured speed."""
    global _speed, _virtual_start_us, _real_start_us, _real_step_us
    real_us: Any = time.ticks_us()
    is_continuous = speed == _speed and real_us - _real_step_us < MAX_GAP_US
    _real_step_us = real_us
    if is_continuous:
        if real_us - _real_start_us < WINDOW_US:
            return
        measured_speed = (virtual_us - _virtual_start_us) / (real_us - _real_start_us)
        if _report_file:
            _report_file.seek(0)
            _report_file.write("%20g %20g\n" % (speed, measured_speed))
    _speed, _virtual_start_us, _real_start_us = speed, virtual_us, real_us
