"""`record` and the REPL on real rp2 firmware, where sampling takes processor time."""

import pytest

from motewatch.boards import repl
from motewatch.boards.recording import SampleRateError, record_sensor
from motewatch.schema.signal import Source


def test_record_passes_a_slow_boot_script_and_names_the_rate(emulated_pico, tmp_path):
    board = emulated_pico()
    board.run_script("with open('boot.py', 'w') as file: file.write('import time; time.sleep(3)')")
    sensor_path = tmp_path / "polled.py"
    sensor_path.write_text("import machine\nread = machine.ADC(26).read_u16")
    with pytest.raises(SampleRateError, match="--rate 50000") as raised:
        record_sensor(board.port, Source(file=sensor_path), 50_000, 0.2, tmp_path / "log.csv")
    assert 100 < raised.value.achieved_rate_hz < 25_000


def test_board_resets_only_if_the_host_stops_sending_commands(emulated_pico, monkeypatch):
    monkeypatch.setattr(repl, "LEASE_MS", 1000)
    board = emulated_pico()

    def run_for(duration_s, action=lambda: None):
        end_time_s = board.get_status().time_s + duration_s
        board.wait_until(lambda status: action() or status.time_s > end_time_s)

    with repl.connect_repl(board.port) as session:
        run_for(2, lambda: session.run_code("pass"))
        assert list(session.stream_lines("import time; time.sleep(2); print(1)", 60)) == [b"1"]
        session.run_code("pass")
    run_for(2)
    assert board.get_status().reset_count == 0
    with repl.connect_repl(board.port):
        board.wait_until(lambda status: status.reset_count == 1)
