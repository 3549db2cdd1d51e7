"""The wire protocol on real MicroPython, with its lines read by the host's parser."""

import json

from motewatch.transport import frames
from motewatch_core import wire

SETUP = """
import gc, micropython, os, sys, time
from array import array
from motewatch_core.labels import OutcomeLabels

class FakeClock:
    ticks = (1 << 30) - 1500
    def urandom(self, count): return b"\\xab" * count
    def ticks_ms(self): return self.ticks
    def ticks_us(self): return 0
    def ticks_diff(self, a, b): return (a - b) & 0x3FFFFFFF
    def sleep(self, ms): self.ticks = (self.ticks - 0x3FFFFFFF - 1 + ms) & 0x3FFFFFFF

from motewatch_node import protocol as module
module.os = module.time = clock = FakeClock()

class Transport:
    is_stalled = False
    def __init__(self):
        self.incoming, self.read_count = b"", 0
        self.output, self.length, self.capacity = bytearray(60000), 0, 60000
    def read_byte(self):
        if self.read_count == len(self.incoming): return -1
        self.read_count += 1
        return self.incoming[self.read_count - 1]
    def write_bytes(self, line, start, end):
        while start < end and self.length < self.capacity:
            self.output[self.length] = line[start]
            self.length += 1
            start += 1
        return start

class Detector:
    hash, is_alarm_active, is_learning = "0123abcd", False, False
    sample_billions = sample_count = sensor_fault = metric_value = failed_read_count = 0
    last_row = array("H", [5])
    def get_evidence_percent(self): return 37
    def __init__(self, name):
        self.name, self.algorithm, self.sample_count = name, self, 0
        self.labels = OutcomeLabels({"prefix": '"decision":"', "suffix": '"', "text": "faultnormal",
            "starts": array("H", (0, 5, 11)), "gauge": "", "urgent": 1})

def send_command(command=b""):
    transport.incoming, transport.read_count = command, 0
    micropython.heap_lock()
    while protocol.run_step(): pass
    micropython.heap_unlock()

def emit_outcome(outcome, index=0):
    micropython.heap_lock()
    detectors[index].sample_count += 1
    protocol.enqueue_outcome(detectors[index], outcome)
    micropython.heap_unlock()

FAULT, NORMAL = 0, 1
transport = Transport()
detectors = [Detector("pump"), Detector('f\\xe4n "2"')]
protocol = module.WireProtocol("n1", transport)
protocol.set_detectors(detectors)
"""
BOOT = "abababab"


def format_command_call(kind, number, boot=BOOT):
    return f"send_command({frames.build_command(kind, boot, number)!r})"


def run_script(interpreter, *lines):
    script = "\n".join([SETUP, *lines, "print(transport.output[:transport.length].decode())"])
    return [
        frames.parse_line(line.encode()) for line in interpreter.run(script).split("\n") if line
    ]


def select_entries(received):
    return [frame for frame in received if isinstance(frame, frames.Entry)]


def test_boot_heartbeat_precedes_entries_across_tick_wraparound(interpreter):
    received = run_script(
        interpreter,
        "emit_outcome(FAULT)",
        "clock.sleep(2008)",
        "emit_outcome(NORMAL, 1)",
        "send_command()",
    )
    heartbeat, fan, pump, first, second = received
    assert (heartbeat.node, heartbeat.boot, heartbeat.uptime_s, heartbeat.designs) == (
        "n1",
        BOOT,
        2.008,
        2,
    )
    assert (heartbeat.stored, heartbeat.decided) == (0, 2)
    assert (fan.design, pump.design, pump.sample) == ('fän "2"', "pump", 1)
    assert first == ("n1", BOOT, "pump", "0123abcd", 1, 0, 0.0, 1, '{"decision": "fault"}')
    assert (second.design, second.number, second.uptime_s) == ('fän "2"', 2, 2.008)


def test_only_unacknowledged_entries_are_retransmitted(interpreter):
    damaged = frames.build_command(wire.ACKNOWLEDGE, BOOT, 3).replace(b"03*", b"04*")
    received = run_script(
        interpreter,
        "for _ in range(4): emit_outcome(NORMAL)",
        "send_command()",
        format_command_call(wire.ACKNOWLEDGE, 4, boot="00000001"),
        format_command_call(wire.ACKNOWLEDGE, 5),  # never assigned
        f"send_command({damaged!r})",
        format_command_call(wire.RESEND, 2),
        format_command_call(wire.RESEND, 1),  # stale
        format_command_call(wire.REQUEST_HEARTBEAT, 77),
    )
    assert [entry.number for entry in select_entries(received)] == [1, 2, 3, 4, 3, 4, 3, 4]
    assert (received[-3].token, received[-3].stored, received[-3].decided) == (77, 2, 4)


def test_output_stops_when_credit_is_exhausted(unix):
    script = f"""{SETUP}
for _ in range(999):
    emit_outcome(NORMAL)
    send_command()
print(transport.length)
"""
    assert 2048 <= int(unix.run(script)) < 2048 + 100


def test_partial_write_is_resumed(unix):
    lines = ["emit_outcome(FAULT)", "for transport.capacity in range(0, 999, 7): send_command()"]
    assert [entry.number for entry in select_entries(run_script(unix, *lines))] == [1]


def test_infrequent_calls_run_more_steps(unix):
    def run_with_pause(pause_ms):
        calls = f"for _ in range(3): protocol.run_step(); clock.sleep({pause_ms})"
        return run_script(unix, "emit_outcome(FAULT)", calls)

    assert run_with_pause(1) == []
    assert len(select_entries(run_with_pause(750))) == 1


def test_full_outbox_drops_by_priority_and_marks_gaps(interpreter):
    received = run_script(
        interpreter,
        "for k in range(1, 2001):",
        "    emit_outcome(FAULT if k % 100 == 0 else -3 if k % 5 == 0 else NORMAL)",
        *[format_command_call(wire.ACKNOWLEDGE, 0)] * 15,
    )
    retained = select_entries(received)
    events = [k for k in range(5, 2001, 5) if k % 100]
    assert [entry.number for entry in retained] == sorted([*range(100, 2001, 100), *events[-237:]])
    assert [entry.previous for entry in retained] == [0] + [entry.number for entry in retained[:-1]]
    assert all(entry.sample == entry.number for entry in retained)


def test_counters_exceed_small_int_range_without_allocation(wasm):
    received = run_script(
        wasm,
        "protocol.outbox.number[0] = 999_999_998; protocol.outbox.billions[0] = 1",
        "detectors[0].sample_billions = 5",
        "for _ in range(3): emit_outcome(FAULT)",
        "send_command()",
        format_command_call(wire.RESEND, 2_000_000_000),
    )
    assert [(entry.number - 2_000_000_000, entry.sample) for entry in select_entries(received)] == [
        (-1, 5_000_000_001),
        (0, 5_000_000_002),
        (1, 5_000_000_003),
        (1, 5_000_000_003),
    ]


def test_crash_loop_keeps_outbox_and_reports_one_restart(unix):
    crash = (
        "protocol.report_error('\"\\xe9' * 300)\ndetectors = [Detector('pump'), Detector('fan')]"
    )
    received = run_script(
        unix,
        "emit_outcome(FAULT)",
        *[crash, "protocol.set_detectors(detectors)"] * 3,
        "send_command()",
    )
    assert received[0].errors == 3
    assert received[0].error.startswith('"é"é')
    assert [json.loads(entry.fields) for entry in select_entries(received)] == [
        {"decision": "fault"},
        {"event": "restart"},
        {"event": "restart"},
    ]


def test_state_has_evidence_and_the_codes_of_64_channels(interpreter):
    _, fan, pump = run_script(
        interpreter,
        "detectors[1].last_row = array('H', range(65472, 65536))",
        "protocol.set_detectors(detectors)",
        "protocol.outbox.acknowledge_entries(0, 2)",
        "send_command()",
    )
    assert (pump.evidence, pump.codes) == (37, (5,))
    assert fan.codes == tuple(range(65472, 65536))


def test_repeated_requests_do_not_restart_a_heartbeat(interpreter):
    """A loaded board runs few steps between two requests."""
    request = frames.build_command(wire.REQUEST_HEARTBEAT, frames.NO_BOOT, 7)
    received = run_script(
        interpreter,
        "for _ in range(12):",
        f"    transport.incoming, transport.read_count = {request!r}, 0",
        "    for _ in range(25): protocol.run_step()",
    )
    assert [type(frame) for frame in received[:4]] == [
        *(frames.Heartbeat, frames.State, frames.State, frames.Heartbeat)
    ]


def test_heartbeat_that_exceeds_the_window_continues_at_each_request(interpreter):
    received = run_script(
        interpreter,
        "protocol = module.WireProtocol('n1', transport)",
        "protocol.set_detectors([Detector('d%d' % index) for index in range(64)])",
        *[format_command_call(wire.REQUEST_HEARTBEAT, 7, frames.NO_BOOT)] * 4,
    )
    assert len({frame.design for frame in received if isinstance(frame, frames.State)}) == 64


def test_continuous_input_does_not_stop_the_output(interpreter):
    received = run_script(
        interpreter,
        "emit_outcome(FAULT)",
        "transport.read_byte = lambda: 32",
        "for _ in range(1000): protocol.run_step()",
    )
    assert len(select_entries(received)) == 1
