"""Pin checks, on a virtual board whose boot.py imitates an ESP32's `machine` and `os`."""

import pytest

import motewatch as api
from motewatch.boards.bundle import Bundle
from motewatch.boards.flashing import flash
from motewatch.boards.pins import AlarmPinError, check_adc_voltage
from motewatch.boards.repl import connect_repl

ESP32_BOOT = b"""
import machine, sys
import os as real_os
class Pin(machine.Pin):
    def __init__(self, name, *args, **options):
        if isinstance(name, str):
            raise ValueError("invalid pin")
        super().__init__(name, *args, **options)
class ADC(machine.ADC):
    ATTN_11DB, voltage_mv = 3, 2900
    def __init__(self, pin, atten=None): pass
    def read_uv(self): return 1000 * ADC.voltage_mv
class Os:
    machine = "Generic ESP32 module with ESP32"
    def uname(self): return Os
    def __getattr__(self, name): return getattr(real_os, name)
machine.Pin, machine.ADC, sys.modules["os"] = Pin, ADC, Os()
"""


@pytest.fixture
def esp32(virtual_board):
    return virtual_board(speed=1, files={"boot.py": ESP32_BOOT})


def test_unknown_pin_name_fails_before_any_file_is_copied(esp32, level):
    stages = []
    bundle = Bundle([api.load(level)], alarm_pin="LED")
    with pytest.raises(AlarmPinError, match="--alarm-pin LED"):
        flash(esp32.port, bundle, lambda stage, fraction: stages.append(stage))
    assert stages == ["connecting"]


def test_flash_accepts_a_gpio_number_and_reports_the_adc_range(esp32, level):
    (warning,) = flash(esp32.port, Bundle([api.load(level)], alarm_pin=2)).warnings
    assert "2,900 mV" in warning
    assert "2,450 mV" in warning


def test_adc_range_depends_on_the_chip(esp32):
    cases = [
        ("ESP32", 142, False),
        ("ESP32", 1650, True),
        ("ESP32", 2600, False),
        ("ESP32S3", 2600, True),
        ("ESP32-S3", 3150, False),
        ("ESP32C3", 100, True),
    ]
    with connect_repl(esp32.port) as repl:
        for chip, voltage_mv, is_in_range in cases:
            repl.run_code(f"ADC.voltage_mv, Os.machine = {voltage_mv}, 'Module with {chip}'")
            assert (check_adc_voltage(repl, 4) is None) == is_in_range, (chip, voltage_mv)
