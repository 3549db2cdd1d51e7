"""The emulated Pico itself: what the other tests rely on."""

import ast

import pytest

from tools.harness.rp2040.board import CACHE_MISS_CYCLES
from tools.harness.rp2040.build import MICROPYTHON_VERSIONS

CLOCK_HZ = 125e6


@pytest.mark.parametrize("version", MICROPYTHON_VERSIONS)
def test_firmware_has_requested_version(emulated_pico, version):
    output = emulated_pico(version).run_script("import os; print(os.uname().release)")
    assert output.strip() == version


def test_each_conversion_takes_next_code_of_its_pin(emulated_pico):
    board = emulated_pico(adc_codes={26: [1, 2, 4095], 28: [7, 8]})
    output = board.run_script(
        "from machine import ADC\n"
        "print([ADC(pin).read_u16() >> 4 for pin in (26, 28, 26, 26, 27, 28, 26)])"
    )
    assert ast.literal_eval(output) == [1, 7, 2, 4095, 0, 8, 1]
    assert board.get_status().conversion_counts == [4, 1, 2, 0, 0]


def test_watchdog_reset_keeps_files_and_clears_pins(emulated_pico):
    board = emulated_pico()
    board.run_script(
        "import machine\n"
        "with open('saved.txt', 'w') as file: file.write('saved')\n"
        "machine.Pin('LED', machine.Pin.OUT, value=1)"
    )
    assert board.get_status().high_pins == [25]
    board.run_script("machine.WDT(timeout=1000)")
    status = board.wait_until(lambda status: status.reset_count and status.is_usb_enumerated)
    assert status.high_pins == []
    output = board.run_script(
        "import machine\n"
        "print(open('saved.txt').read(), machine.reset_cause() == machine.WDT_RESET)"
    )
    assert output.split() == ["saved", "True"]


def test_cache_model_adds_stalls_to_board_time_and_cycle_count(emulated_pico):
    script = (
        "import time\n"
        "start = time.ticks_us()\n"
        "for i in range(200): ('%f' % i).split('.')\n"
        "print(time.ticks_diff(time.ticks_us(), start))"
    )
    ideal_us = int(emulated_pico().run_script(script))
    board = emulated_pico(model_flash_cache=True)
    before = board.get_status()
    stalled_us = int(board.run_script(script))
    after = board.get_status()
    stall_cycles = (after.cache_miss_count - before.cache_miss_count) * CACHE_MISS_CYCLES
    assert 0.05 * ideal_us < stalled_us - ideal_us < 1e6 * stall_cycles / CLOCK_HZ
    assert after.cycle_count - before.cycle_count > stalled_us * CLOCK_HZ / 1e6


def test_busy_wait_ends_at_most_two_steps_late(emulated_pico):
    script = (
        "from time import sleep_us, ticks_diff, ticks_us\n"
        "start = ticks_us(); sleep_us(2030); print(ticks_diff(ticks_us(), start))"
    )
    exact_us = int(emulated_pico(busy_wait_step_us=0).run_script(script))
    stepped_us = int(emulated_pico(busy_wait_step_us=100).run_script(script))
    assert 2030 <= exact_us < stepped_us <= exact_us + 2 * 100
