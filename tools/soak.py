"""Put `collect` through seeded faults, on virtual boards running real MicroPython.

    python -m tools.soak [faults] [overflow] [idle] [--seed N]

Each part prints its figures, and the exit status is 1 if any of them falls short.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Self

import numpy as np

import motewatch
from motewatch.boards.bundle import Bundle
from motewatch.boards.virtual import VirtualBoard
from motewatch.collector.api import HEARTBEAT_INTERVAL_S
from motewatch.collector.events import Event
from motewatch.collector.store import Store
from motewatch.common.array_types import FloatArray
from motewatch.schema.design import Design
from motewatch.transport.mqtt_settings import BrokerSettings
from tools.mosquitto import Mosquitto, Subscriber
from tools.serial_fault_injector import SerialFaultInjector

FAULTS = ("collector killed", "cable disconnected", "broker restarted")
WINDOW = 8
TIMEOUT_S = 900  # for any one wait
LINE_FAULT_PROBABILITY = 0.005  # of a board's lines
MAX_IDLE_CPU_FRACTION = 0.02  # of a core
TERMINAL_VARIABLES = {"TERM": "xterm", "COLUMNS": "120", "LINES": "60"}
# Run by a virtual board before the firmware: how long its time waits for a half-full outbox.
BOOT_SCRIPT = "import motewatch_virtual.clock as clock; clock.COLLECTOR_TIMEOUT_MS = {}"


@dataclass
class SoakResult:
    """Counts of the expected decisions, from `replay`, by outcome."""

    decided: int = 0
    stored: int = 0
    counted_lost: int = 0
    mismatched: int = 0  # stored, but duplicated, out of order or different from replay's
    unaccounted: int = 0  # neither stored nor covered by a `lost` event at that position
    unpublished: int = 0  # stored, but never seen by the subscriber
    published_twice: int = 0
    alarms: int = 0
    alarms_stored: int = 0
    faults: Counter[str] = field(default_factory=Counter)

    @property
    def is_consistent(self) -> bool:
        is_balanced = self.stored + self.counted_lost == self.decided
        return is_balanced and not (self.mismatched or self.unaccounted or self.unpublished)


class CollectorProcess:
    """A context manager that runs `collect --wait` on `store`, and kills it on exit."""

    def __init__(
        self, store: Store, *options: str | Path, output: int = subprocess.DEVNULL
    ) -> None:
        self._store, self._output = store, output
        self._arguments = "collect", "--wait", "--db", store.path, *options

    def __enter__(self) -> Self:
        self.process = subprocess.Popen(
            [sys.executable, "-m", "motewatch", *self._arguments],
            stdout=self._output,
            stderr=self._output,
            env=os.environ | TERMINAL_VARIABLES,
        )
        return self

    def __exit__(self, *error: object) -> None:
        self.process.kill()
        self.process.wait()

    def kill_and_restart(self, pause_s: float) -> None:
        self.__exit__()
        time.sleep(pause_s)
        self.__enter__()

    def read_cpu_seconds(self) -> float:
        """Return the user and system time so far. It needs Linux."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("the collector has stopped, or makes no progress")
            time.sleep(0.02)

    def wait_for_stored_count(self, node_ids: Collection[str], count: int) -> None:
        """Wait until `count` entries of these nodes are stored or counted as lost."""

        def count_stored() -> int:
            return sum(boot.stored for boot in map(self._store.load_latest_boot, node_ids) if boot)

        self.wait_until(lambda: count_stored() >= count)


def design_window_test(rate_hz: float) -> Design:
    spec = {
        "kind": "test",
        "sensor": {"pin": 26, "bits": 10, "range": [0.0, 1.0], "rate_hz": rate_hz},
        "normal": {"moments": {"x": {"max": 0.2}}},
        "fault": {"moments": {"x": {"min": 0.7}}},
        "goal": {"window": WINDOW, "false_alarm_probability": 0.01},
    }
    return motewatch.design(spec)


def run_fault_soak(
    work_directory: Path,
    decision_count: int,
    board_count: int,
    fault_count: int,
    seed: int,
    *,
    paced: bool,
) -> SoakResult:
    """Collect `decision_count` decisions through `fault_count` faults.

    They are, in turn, a killed collector, a disconnected cable and a restarted broker. With
    `paced`, a board's clock stops while its outbox is half full.
    """
    design, generator = design_window_test(1000), random.Random(seed)
    boot = BOOT_SCRIPT.format(1000 * TIMEOUT_S if paced else -1).encode()
    files = Bundle([design]).build_files() | {"boot.py": boot}
    result, expected, cables = SoakResult(), {}, []
    with ExitStack() as stack:
        store = stack.enter_context(Store(work_directory / "events.db", write=True))
        broker = stack.enter_context(Mosquitto(work_directory))
        subscriber = stack.enter_context(Subscriber(broker))
        for index in range(board_count):
            board_seed = seed * board_count + index
            feed = generate_signal(decision_count // board_count, board_seed)
            board = stack.enter_context(VirtualBoard(feed, math.inf if paced else 10, files))
            expected[board.node] = motewatch.replay(design, feed)
            cable = SerialFaultInjector(
                board.port, work_directory / f"tty{index}", LINE_FAULT_PROBABILITY, board_seed
            )
            cables.append(stack.enter_context(cable))
        result.decided = sum(map(len, expected.values()))
        ports = [cable.port for cable in cables]
        collector = stack.enter_context(
            CollectorProcess(store, "--mqtt", broker.url, "--port", *ports)
        )
        trigger_counts = sorted(generator.sample(range(result.decided), fault_count))
        for fault, count in zip(cycle(FAULTS), trigger_counts):
            collector.wait_for_stored_count(expected, count)
            result.faults[fault] += 1
            pause_s = generator.uniform(0, 0.5)
            if fault == "collector killed":
                collector.kill_and_restart(pause_s)
            elif fault == "cable disconnected":
                cable = generator.choice(cables)
                cable.disconnect_cable()
                time.sleep(pause_s)
                cable.connect_cable()
            else:
                broker.stop()
                time.sleep(pause_s)
                broker.start()
        collector.wait_for_stored_count(expected, result.decided)
        broker_name = str(BrokerSettings.from_url(broker.url, {}))
        collector.wait_until(
            lambda: store.get_published_id(broker_name) == store.get_last_event_id()
        )
        subscriber.client.publish("soak/end", "", qos=1)  # which queues behind all the rest
        collector.wait_until(lambda: subscriber.messages[-1:] == [("soak/end", "")])

        publish_counts = Counter(
            subscriber.get_payloads("/decision") + subscriber.get_payloads("/event")
        )
        for node, replayed in expected.items():
            events = list(store.events(nodes=[node]))
            compare_with_replay(events, replayed, result)
            count_publications(events, publish_counts, result)
        result.faults += sum((cable.faults for cable in cables), Counter())
    return result


def count_publications(
    events: list[Event], publish_counts: Counter[str], result: SoakResult
) -> None:
    for event in events:
        result.unpublished += publish_counts[event.to_json()] == 0
        result.published_twice += publish_counts[event.to_json()] > 1


def compare_with_replay(
    events: list[Event], replayed: list[motewatch.Decision], result: SoakResult
) -> None:
    position = 0
    result.alarms += sum(decision.decision == "fault" for decision in replayed)
    for event in events:
        if event.fields.get("event") == "lost":
            result.counted_lost += event.fields["count"]
            position += event.fields["count"]
        elif event.sequence is not None:
            stored_decision = motewatch.Decision(event.sample or 0, event.fields)
            result.stored += 1
            result.alarms_stored += event.decision == "fault"
            result.mismatched += (
                event.sequence <= position or replayed[event.sequence - 1] != stored_decision
            )
            result.unaccounted += max(event.sequence - 1 - position, 0)
            position = event.sequence
    result.unaccounted += len(replayed) - position


def measure_idle_cpu_fraction(
    work_directory: Path, board_count: int, duration_s: float, *, with_table_and_mqtt: bool
) -> float:
    """Return the fraction of a core that `collect` uses once its idle boards have responded.

    Its start-up is left out: over a minute, that alone can exceed the idle load.
    With `with_table_and_mqtt` it also draws its table on a terminal, and is connected to a broker.
    """
    files = Bundle([design_window_test(1 / 3600)]).build_files()
    with ExitStack() as stack:
        store = stack.enter_context(Store(work_directory / "events.db", write=True))
        boards = [stack.enter_context(VirtualBoard([0.1], 1, files)) for _ in range(board_count)]
        options, output = ["--port", *(board.port for board in boards)], subprocess.DEVNULL
        if with_table_and_mqtt:
            options += ["--mqtt", stack.enter_context(Mosquitto(work_directory)).url]
            output = stack.enter_context(_open_terminal())
        collector = stack.enter_context(CollectorProcess(store, *options, output=output))
        collector.wait_until(lambda: len(store.load_nodes()) == board_count)
        time.sleep(HEARTBEAT_INTERVAL_S)  # for the designs' descriptions and the discovery
        start_cpu_s = collector.read_cpu_seconds()
        time.sleep(duration_s)
        cpu_time_s = collector.read_cpu_seconds() - start_cpu_s
        if collector.process.poll() is not None or list(store.events(decisions=["quiet"])):
            raise RuntimeError(f"the collector did not keep all {board_count} boards online")
    return cpu_time_s / duration_s


@contextmanager
def _open_terminal() -> Iterator[int]:
    def discard_output() -> None:
        with suppress(OSError):
            while os.read(master, 1 << 16):
                pass

    master, output = os.openpty()
    thread = threading.Thread(target=discard_output)
    thread.start()
    try:
        yield output
    finally:
        os.close(output)
        thread.join()
        os.close(master)


def generate_signal(window_count: int, seed: int) -> FloatArray:
    """Return readings in which about one window in fifty is faulty."""
    generator = np.random.default_rng(seed)
    means = np.where(generator.random(window_count) < 0.02, 0.8, 0.1).repeat(WINDOW)
    return means + generator.uniform(-0.1, 0.1, means.size)


def _run_faults(work_directory: Path, seed: int) -> bool:
    result = run_fault_soak(work_directory, 100_000, 4, 60, seed, paced=True)
    print(json.dumps(vars(result), indent=2))
    return result.is_consistent and result.counted_lost == 0


def _run_overflow(work_directory: Path, seed: int) -> bool:
    result = run_fault_soak(work_directory, 100_000, 4, 15, seed, paced=False)
    print(json.dumps(vars(result), indent=2))
    return result.is_consistent and result.counted_lost > 0


def _run_idle(work_directory: Path, seed: int) -> bool:
    cpu_fractions = []
    for with_table_and_mqtt, label in ((False, "piped"), (True, "with the live table and MQTT")):
        directory = Path(tempfile.mkdtemp(dir=work_directory))
        cpu_fractions.append(
            measure_idle_cpu_fraction(directory, 50, 60, with_table_and_mqtt=with_table_and_mqtt)
        )
        print(f"50 idle boards, {label}: {cpu_fractions[-1]:.2%} of a core")
    return max(cpu_fractions) < MAX_IDLE_CPU_FRACTION


def run_parts(parts: dict[str, Callable[[Path, int], bool]], description: str) -> int:
    """Run the parts that the command line names, and return the exit status."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if not set(args.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    failed = False
    for name in args.parts or parts:
        start_time = time.monotonic()
        with tempfile.TemporaryDirectory() as work_directory:
            # Keep the nodes' keys and store paths out of the user's directories.
            os.environ["XDG_CONFIG_HOME"] = os.environ["XDG_DATA_HOME"] = work_directory
            passed = parts[name](Path(work_directory), args.seed)
        print(
            f"{name}: {'passed' if passed else 'FAILED'} in {time.monotonic() - start_time:.0f} s"
        )
        failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(
        run_parts({"faults": _run_faults, "overflow": _run_overflow, "idle": _run_idle}, __doc__)
    )
