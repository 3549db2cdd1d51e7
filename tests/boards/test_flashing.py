"""Flashing virtual boards, and the decisions that they then make."""

import os
import pty
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import motewatch as api
from motewatch.boards import firmware
from motewatch.boards import repl as repl_module
from motewatch.boards.bundle import Bundle
from motewatch.boards.flashing import flash
from motewatch.boards.repl import connect_repl
from motewatch.boards.staging import BoardMemoryError
from motewatch.schema.signal import Source
from motewatch.transport.identify import identify_board
from motewatch.transport.serial_ports import PortBusy, open_port


def save_with_signal(path, target, **changes):
    design = api.load(path)
    signal = design.signal.model_copy(update=changes)
    api.save(api.Design.from_rule(design.kind, signal, design.rule), target)
    return target


def write_sensor_file(directory, text="def read(): return 0.2", name="probe.py"):
    (directory / name).write_text(text)
    return directory / name


@pytest.mark.parametrize("sensor_option", ["--pin", "--sensor"])
def test_designs_at_two_rates_each_equal_their_replay(
    sensor_option, motewatch, virtual_board, level, variance, readings, collect_decisions, tmp_path
):
    board = virtual_board(readings)
    sensor = 27 if sensor_option == "--pin" else write_sensor_file(tmp_path)
    result = motewatch(
        "flash", level, variance, "--port", board.port, sensor_option, sensor, "--json"
    )
    assert result.status == 0, result.err
    assert list(result.objects[0]["designs"]) == ["level", "variance"]
    decisions = collect_decisions(board, np.isfinite(readings).sum())
    for path in (level, variance):
        assert decisions[path.stem] == api.replay(api.load(path), readings)
    assert {"alarm", "clear", None} == {event.decision for event in decisions["level"]}
    assert identify_board(board.port).heartbeat.missed == 0


def test_designs_share_one_read_and_select_their_channels(
    virtual_board, level, readings, collect_decisions, tmp_path
):
    feed = np.column_stack([readings[::-1], readings])
    paths = [
        save_with_signal(level, tmp_path / f"v{index}.json", channels=(index,)) for index in (0, 1)
    ]
    bundle = Bundle([api.load(path) for path in paths], Source(file=write_sensor_file(tmp_path)))
    assert len(bundle.contents["samplers"]) == 1
    decisions = collect_decisions(
        virtual_board(feed, files=bundle.build_files()), np.isfinite(readings).sum()
    )
    for index, path in enumerate(paths):
        assert decisions[path.stem] == api.replay(api.load(path), feed[:, index])


def test_several_boards_at_once_and_one_that_is_missing(motewatch, virtual_board, level, tmp_path):
    boards = [virtual_board(speed=1) for _ in range(2)]
    ports = [boards[0].port, tmp_path / "ttyACM9", boards[1].port]
    result = motewatch("flash", level, "--json", *(f"--port={port}" for port in ports))
    assert result.status == 2
    assert "ttyACM9 does not exist" in result.err
    assert [report["node"] for report in result.objects] == [board.node for board in boards]


def test_reflash_stores_pending_events(
    motewatch, virtual_board, level, variance, readings, tmp_path
):
    board = virtual_board(readings, files=Bundle([api.load(level)]).build_files())
    while identify_board(board.port).states[0].sample < np.isfinite(readings).sum():
        pass
    assert motewatch("flash", variance, "--port", board.port).status == 0
    assert list(identify_board(board.port).designs) == ["variance"]
    stored = motewatch("events", "--json").objects
    expected = [event.sample for event in api.replay(api.load(level), readings)]
    assert [event["sample"] for event in stored if event["design"] == "level"] == expected


def test_main_backup_does_not_overwrite_an_earlier_backup(motewatch, virtual_board, level):
    user_main = b"import time\nwhile True:\n    print('blink')\n    time.sleep(0.01)\n"
    board = virtual_board(
        speed=1, files={"main.py": user_main, "main_before_motewatch.py": b"older"}
    )
    assert "main_before_motewatch_2.py" in motewatch("flash", level, "--port", board.port).out
    assert "backed up" not in motewatch("flash", level, "--port", board.port).out
    with connect_repl(board.port) as repl:
        backups = repl.evaluate_expression(
            "[open('main_before_motewatch%s.py' % n, 'rb').read() for n in ('', '_2')]"
        )
    assert backups == [b"older", user_main]


def test_flash_warns_when_samples_are_outside_the_input_range(
    motewatch, virtual_board, level, tmp_path
):
    degrees = save_with_signal(level, tmp_path / "d.json", adc_bits=None, recorded=((0.1, 0.3),))
    result = motewatch("flash", degrees, "--port", virtual_board(speed=1).port)
    assert "usual range 0.1 to 0.3" in result.out
    assert "in the same units?" in result.err


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("import bme280", "add drivers with --with"),
        ("value = 1", "no read() function"),
        ("def read(:", "SyntaxError"),
        ("def read(): return valeu", "NameError"),
        ("def read(): return '21.5'", "must return numbers"),
        ("def read(): return 1, 2", "the sensor gives 2"),
    ],
)
def test_invalid_sensor_file_leaves_the_previous_design_running(
    text, expected_message, motewatch, virtual_board, level, variance, tmp_path
):
    board = virtual_board(speed=1, files=Bundle([api.load(level)]).build_files())
    result = motewatch(
        "flash", variance, "--port", board.port, "--sensor", write_sensor_file(tmp_path, text)
    )
    assert result.status == 2
    assert expected_message in result.err
    assert list(identify_board(board.port).designs) == ["level"]


def test_invalid_arguments_fail_before_the_port_is_opened(motewatch, level, tmp_path):
    def get_error(*args):
        result = motewatch("flash", *args, "--port", tmp_path / "none")
        assert result.status == 2
        return result.err

    assert "no sensor" in get_error(save_with_signal(level, tmp_path / "a.json", source=Source()))
    assert "two designs have this name" in get_error(level, level)
    assert "--alarm-pin 26" in get_error(level, "--alarm-pin", 26)
    assert "gone.py: No such file" in get_error(level, "--sensor", tmp_path / "gone.py")
    assert "--with requires" in get_error(level, "--with", tmp_path / "gone.py")


def test_designs_too_large_for_memory_are_refused(virtual_board, level):
    board = virtual_board(speed=1, heap_bytes=256 << 10)
    design = api.load(level)
    flash(board.port, Bundle([design]))
    for count in (30, 64):  # the second is refused before anything is copied
        designs = [design.model_copy(update={"name": f"d{index}"}) for index in range(count)]
        with pytest.raises(BoardMemoryError):
            flash(board.port, Bundle(designs))
        assert list(identify_board(board.port).designs) == ["level"]


def test_a_port_that_is_busy_or_has_no_micropython(level, monkeypatch):
    monkeypatch.setattr(repl_module, "PROMPT_TIMEOUT_S", 0.05)
    monkeypatch.setattr(repl_module, "READ_TIMEOUT_S", 0.05)
    descriptors = pty.openpty()
    port = os.ttyname(descriptors[1])
    bundle = Bundle([api.load(level)])
    with pytest.raises(repl_module.NoReplError):
        flash(port, bundle)
    writer_process = subprocess.Popen(
        ["sh", "-c", "while echo 23.5; do sleep 0.03; result"], stdout=descriptors[0]
    )
    try:
        with pytest.raises(repl_module.NoReplError):
            flash(port, bundle)
    finally:
        writer_process.kill()
        writer_process.wait()
    with open_port(port), pytest.raises(PortBusy):
        flash(port, bundle)
    for descriptor in descriptors:
        os.close(descriptor)


def test_a_board_that_is_still_booting_is_tried_again(virtual_board, level):
    unresponsive_boot = b"""
import os, sys
if "booted" not in os.listdir():
    open("booted", "w").close()
    try:
        sys.stdin.read(100)
    except KeyboardInterrupt:
        while sys.stdin.read(1) != "\\x01":
            pass
"""
    board = virtual_board(speed=1, files={"boot.py": unresponsive_boot})
    time.sleep(0.3)
    assert flash(board.port, Bundle([api.load(level)])).node == board.node


def test_source_is_installed_when_mpy_cross_emits_another_version(
    virtual_board, level, monkeypatch
):
    version_7_files = {
        name: b"M\x07" + content[2:] if name.endswith(".mpy") else content
        for name, content in firmware.compile_firmware().items()
    }
    monkeypatch.setattr(firmware, "compile_firmware", lambda: version_7_files)
    board = virtual_board(speed=1)
    flash(board.port, Bundle([api.load(level)]))
    with connect_repl(board.port) as repl:
        assert "node.py" in repl.evaluate_expression(
            "__import__('os').listdir('motewatch/current/motewatch_node')"
        )


def test_a_board_with_a_watchdog_can_be_reflashed(virtual_board, level, variance):
    board = virtual_board(speed=1)
    flash(board.port, Bundle([api.load(level)], watchdog=True))
    with connect_repl(board.port) as repl:
        for _ in range(3):  # 12 s of board time, longer than the watchdog's timeout
            repl.run_code("import time; time.set_speed(0); time.sleep(4); time.set_speed(1)")
        assert repl.evaluate_expression("watchdog.timeout_us") == 8_000_000
    assert list(flash(board.port, Bundle([api.load(variance)])).designs) == ["variance"]


def test_a_damaged_image_is_reported_and_not_run(virtual_board, level):
    files = Bundle([api.load(level)]).build_files()
    image = bytearray(files["motewatch/current/image.bin"])
    image[-100] ^= 4
    identity = identify_board(
        virtual_board(speed=1, files=files | {"motewatch/current/image.bin": image}).port
    )
    assert identity.designs == {}
    assert "CRC-32" in identity.heartbeat.error


def test_ctrl_c_leaves_the_old_design_running(virtual_board, level, variance):
    board = virtual_board(speed=1, files=Bundle([api.load(level)]).build_files())
    command = [sys.executable, "-m", "motewatch", "flash", variance, "--port", board.port]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as flashing:
        next(line for line in flashing.stderr if "copying" in line)
        flashing.send_signal(signal.SIGINT)
        assert "restarts its previous program" in flashing.stderr.read()
    assert flashing.returncode == 130
    assert list(identify_board(board.port).designs) == ["level"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("import time\nwhile True:\n    print(1)\n    time.sleep(0.1)", "a loop of its own"),
        ("def read(): return {'t': 21.5}", "must return numbers"),
    ],
)
def test_record_reports_an_invalid_sensor_file(
    motewatch, virtual_board, level, tmp_path, monkeypatch, text, expected_message
):
    monkeypatch.setattr("motewatch.boards.sample_stream.LOAD_TIMEOUT_S", 1)
    (tmp_path / "user_main.py").write_text(text)
    board = virtual_board(speed=1, files=Bundle([api.load(level)]).build_files())
    flags = ("--sensor", tmp_path / "user_main.py", "--rate", 100, "--seconds", 30)
    result = motewatch("record", "--port", board.port, *flags, "-o", tmp_path / "log.csv")
    assert (result.status, expected_message in result.err) == (2, True), result.err
    assert list(identify_board(board.port).designs) == ["level"]
