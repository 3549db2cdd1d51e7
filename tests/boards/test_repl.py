"""Entering the REPL of boards whose programs delay or ignore an interrupt."""

import time

import pytest

import motewatch as api
from motewatch.boards import repl as repl_module
from motewatch.boards.bundle import Bundle
from motewatch.boards.flashing import flash
from motewatch.transport.identify import identify_board
from tests.formats.test_v0_1_0 import BOARD_FILES

IGNORE_SINGLE_INTERRUPT = b"""
import time
interrupt_time_ms = -1000
while True:
    try:
        while True:
            time.sleep_ms(10)
    except KeyboardInterrupt:
        if time.ticks_ms() - interrupt_time_ms < 1000:
            raise
        interrupt_time_ms = time.ticks_ms()
"""


def test_flash_interrupts_a_program_that_ignores_one_ctrl_c(virtual_board, level):
    board = virtual_board(speed=1, files={"main.py": IGNORE_SINGLE_INTERRUPT})
    time.sleep(0.3)
    assert list(flash(board.port, Bundle([api.load(level)])).designs) == ["level"]


@pytest.mark.parametrize("has_watchdog", [False, True])
def test_flash_waits_for_a_slow_boot_script(has_watchdog, virtual_board, level, variance):
    files = Bundle([api.load(level)], watchdog=has_watchdog).build_files()
    board = virtual_board(speed=1, files=files | {"boot.py": b"import time; time.sleep(2.5)"})
    if has_watchdog:
        time.sleep(3)  # until the firmware has started it
    assert list(flash(board.port, Bundle([api.load(variance)])).designs) == ["variance"]


def test_boot_script_that_never_returns_raises_a_timeout(virtual_board, level, monkeypatch):
    monkeypatch.setattr(repl_module, "BOOT_TIMEOUT_S", 0.5)
    board = virtual_board(speed=1, files={"boot.py": b"import time\nwhile True: time.sleep_ms(10)"})
    with pytest.raises(repl_module.BootTimeoutError):
        flash(board.port, Bundle([api.load(level)]))


def test_flash_replaces_the_released_firmware(motewatch, virtual_board, level):
    board = virtual_board(speed=10, files=BOARD_FILES)
    deadline = time.monotonic() + 20
    while not (identity := identify_board(board.port)).heartbeat.decided:
        assert time.monotonic() < deadline
    assert "alarm_even" in identity.designs
    result = motewatch("flash", level, "--port", board.port, "--json")
    assert result.status == 0, result.err
    assert list(result.objects[0]["designs"]) == ["level"]
    assert result.objects[0]["kept_main"] is None
    assert len(motewatch("events", "--json").objects) >= identity.heartbeat.decided


def test_stream_times_out_when_a_reset_board_echoes_the_keepalive(virtual_board):
    board = virtual_board(speed=1)
    with repl_module.connect_repl(board.port) as repl:
        start_time = time.monotonic()
        with pytest.raises(repl_module.ResponseTimeoutError):
            list(repl.stream_lines("import machine; machine.reset()", 2, 60, keepalive=b"~"))
        assert time.monotonic() - start_time < 60
