"""Snapshots on the board: their content, their bounds, and their priority below decisions."""

import json
from array import array
from types import SimpleNamespace

import numpy as np
import pytest

import motewatch as api
from motewatch.transport import frames
from motewatch_core import wire
from motewatch_node import snapshots
from tools.benchmarks.board import ALARM
from tools.harness.stand_ins import HARDWARE, build_image_files

ALARM_OUTCOME, CLEAR_OUTCOME = 0, 1


class FakeDetector:
    """Drives one recorder. Row n of its signal, from 0, is (n * width + channel) % 65536."""

    def __init__(self, width):
        self.channel_count, self.sample_count = width, 0
        self.algorithm = SimpleNamespace(is_alarm_active=False)

    def feed_block(self, collector, row_count, decision_row=None):
        recorder, start = collector.queue.recorders[self], self.sample_count
        codes = np.arange(start * self.channel_count, (start + row_count) * self.channel_count)
        recorder.start_block(array("H", (codes % 65536).tolist()))
        if decision_row is not None:
            self.sample_count = start + decision_row
            self.algorithm.is_alarm_active ^= True
            collector.alarms.append((self, self.sample_count))
            outbox = SimpleNamespace(tail=0, number=[len(collector.alarms) - 1], billions=[0])
            outcome = ALARM_OUTCOME if self.algorithm.is_alarm_active else CLEAR_OUTCOME
            recorder.handle_decision(outcome, outbox)
        self.sample_count = start + row_count
        recorder.record_rows()


class FakeCollector:
    """A queue, and a collector that checks each page against the signal."""

    def __init__(self, widths, page_count=128, max_rows=65_536):
        limits = [[max(1024 // width, 16), max_rows] for width in widths]
        self.queue = snapshots.SnapshotQueue(
            {"pages": page_count, "descriptions": [], "recorders": limits}
        )
        self.detectors = [FakeDetector(width) for width in widths]
        self.queue.attach_detectors(self.detectors, [])
        self.alarms, self.rows, self.uptime_s = [], {}, 0
        self.queue.execute_command(wire.REQUEST_PAGE, 0)

    def collect_pages(self, max_count=1000):
        for _ in range(min(max_count, self.queue.count)):
            while self.queue.find_due_source(self.uptime_s) < 0:
                self.uptime_s += 1
            line = bytearray(400)
            end = self.queue.put_field(line, 0)
            while self.queue.field_index:
                end = self.queue.put_field(line, end)
            page = json.loads(b"{" + line[:end] + b"}")
            detector, alarm_sample = self.alarms[page["alarm"]]
            codes = np.frombuffer(bytes.fromhex(page["codes"]), ">u2")
            first_code = (alarm_sample + page["row"]) * detector.channel_count
            assert codes.tolist() == [(first_code + index) % 65536 for index in range(len(codes))]
            row_count, remainder = divmod(len(codes), detector.channel_count)
            assert row_count and not remainder
            self.rows.setdefault(page["alarm"], []).extend(
                range(page["row"], page["row"] + row_count)
            )
            self.queue.execute_command(wire.REQUEST_PAGE, page["page"])


@pytest.fixture(autouse=True)
def board_heap(monkeypatch):
    monkeypatch.setattr(snapshots, "gc", SimpleNamespace(collect=int, mem_free=lambda: 200_000))


@pytest.mark.parametrize("widths", [(1,), (3,), (64,), (1, 5, 33)])
@pytest.mark.parametrize("page_count", [0, 1, 7, 128])
def test_pages_match_signal_under_random_alarms_and_outages(widths, page_count):
    random, collector = np.random.default_rng(0), FakeCollector(widths, page_count, max_rows=700)
    for _ in range(600):
        row_count = int(random.integers(1, 70))
        decision_row = int(random.integers(1, row_count + 1)) if random.random() < 0.1 else None
        collector.detectors[random.integers(len(widths))].feed_block(
            collector, row_count, decision_row
        )
        assert collector.queue.count <= page_count
        if random.random() < 0.3:
            collector.collect_pages(int(random.integers(40)))
    collector.collect_pages()
    assert bool(collector.rows) == bool(page_count)
    for rows in collector.rows.values():
        assert rows == sorted(set(rows))
        assert len(rows) <= 700


def test_snapshot_extends_while_alarm_lasts_and_ends_after_clear():
    collector = FakeCollector([1])
    (detector,) = collector.detectors
    detector.feed_block(collector, 5000, decision_row=5000)
    for index in range(400):
        detector.feed_block(collector, 64, decision_row=64 if index == 299 else None)
        collector.collect_pages()
    assert collector.rows == {0: list(range(-1024, 300 * 64 + 256))}


def test_successive_alarms_share_the_queue_without_a_collector():
    collector = FakeCollector([1])
    for _ in range(2 * 9):
        collector.detectors[0].feed_block(collector, 10_000, decision_row=2000)
    collector.collect_pages()
    assert [len(rows) for rows in collector.rows.values()] == [
        4096,
        2048,
        1024,
        512,
        256,
        128,
        64,
        64,
    ]
    assert all(rows[0] < 0 for rows in collector.rows.values())


def test_stale_acknowledgement_frees_no_page():
    collector = FakeCollector([1])
    collector.detectors[0].feed_block(collector, 200, decision_row=100)
    for number in (1, 0, 2):  # page 1 has not been sent
        collector.queue.execute_command(wire.REQUEST_PAGE, number)
    collector.collect_pages()
    assert collector.rows == {0: list(range(-100, 100))}


def test_decisions_precede_pages_with_heap_locked(interpreter):
    design = api.design(ALARM)
    script = f"""{HARDWARE}
count = 0
def read():
    global count
    count += 1
    return (2300 if count & 1024 else 800) + count % 7
node = start(read, capacity=40_000)
protocol, queue = node.protocol, node.protocol.snapshots
micropython.heap_lock()
while count < 3500 or queue.count:
    node.run_iteration()
    protocol.credit = 2048
    if not queue.is_page_requested:
        queue.execute_command({wire.REQUEST_PAGE}, queue.head_number)
    if count >= 3500:
        node.samplers = ()
micropython.heap_unlock()
print(protocol.missed_count, protocol.transport.output[: protocol.transport.length].decode())
"""
    missed, text = interpreter.run(script, build_image_files([design])).split(" ", 1)
    received = list(frames.FrameReader().feed(text.encode()))
    entries = {frame.number: frame for frame in received if isinstance(frame, frames.Entry)}
    pages = [frame for frame in received if isinstance(frame, frames.Page)]
    counts = np.arange(1, 4000)
    signal = np.where(counts & 1024, 2300, 800) + counts % 7
    assert [entry.sample for entry in entries.values()] == [
        decision.sample for decision in api.replay(design, signal[:3500])
    ]
    assert {page.alarm for page in pages} == {1, 3}
    for page in pages:
        assert received.index(entries[page.alarm]) < received.index(page)
        codes = np.frombuffer(page.codes, ">u2")
        start = entries[page.alarm].sample + page.first_row
        assert np.array_equal(codes, signal[start : start + len(codes)])
    assert missed == "0"
