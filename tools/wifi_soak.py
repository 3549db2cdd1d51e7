"""Put Wi-Fi nodes and `collect --from-mqtt` through seeded faults, and through a fleet's load.

    python -m tools.wifi_soak [faults] [fleet] [--seed N]

Each part prints its figures, and the exit status is 1 if any of them falls short.
"""

import json
import math
import random
import resource
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import motewatch
from motewatch.boards.bundle import Bundle
from motewatch.boards.firmware import Files, link_script
from motewatch.boards.network import NetworkSettings, build_network_files
from motewatch.boards.virtual import VirtualBoard
from motewatch.collector.store import Store
from motewatch.transport.identify import identify_board
from motewatch.transport.mqtt_settings import BrokerSettings
from motewatch.transport.node_keys import NodeKey, save_node_key
from tools import soak
from tools.mosquitto import HOST, Mosquitto
from tools.simulated_nodes import SimulatedFleet
from tools.tcp_fault_injector import TcpFaultInjector

FAULTS = ("collector killed", "broker killed", "connection dropped", "socket stalled", "Wi-Fi lost")
KEEPALIVE_S = 2  # so that some stalls end in the node's timeout
STALL_RANGE_S = 1.5, 3.0
OUTBOX_CAPACITY = 256
# A virtual board's clock stands still while its code runs, so it could never miss a sample. This
# adds any network step of over a second to that clock, which a step that waited for a stall is.
BLOCKING_METER_SCRIPT = """
import sys
sys.path.insert(0, "motewatch/current")
from motewatch_node.wifi_protocol import WifiProtocol
def run_timed_step(self, argument, run_step=WifiProtocol._run_network_step):
    start_us = clock.real.ticks_us()
    is_busy = run_step(self, argument)
    if (elapsed_us := clock.real.ticks_us() - start_us) > 1_000_000:
        clock.now_us += elapsed_us
    return is_busy
WifiProtocol._run_network_step = run_timed_step
"""


@dataclass
class WifiSoakResult(soak.SoakResult):
    missed_samples: int = 0


@dataclass
class FleetResult:
    decided: int
    stored: int
    mismatched_nodes: int  # whose stored sequence numbers are not exactly 1 to `decided`
    other_events: int  # such as `quiet` or `lost`
    events_per_s: float  # from the first decision until the last is stored
    max_outbox_count: int
    collector_cpu_us_per_event: float


def build_wifi_files(
    bundle: Bundle, node_id: str, broker: BrokerSettings, **network_options: Any
) -> Files:
    """Return the files of a board after `flash --wifi`, and save its key as `flash` does."""
    node_key = NodeKey(
        firmware_version=bundle.contents["firmware"],
        design_names=tuple(bundle.design_hashes),
        discovery_prefix=broker.discovery_prefix,
        sleep_mode=bundle.sleep.mode if bundle.sleep else "",
        check_in_interval_s=bundle.sleep.check_in_interval_s if bundle.sleep else 0,
    )
    save_node_key(node_id, node_key)
    network = NetworkSettings("soak", "", broker, **network_options)
    return bundle.build_files(build_network_files(network, bundle, node_id, node_key))


def run_fault_soak(
    work_directory: Path, decision_count: int, board_count: int, fault_count: int, seed: int
) -> WifiSoakResult:
    """Collect through `fault_count` faults. A board's time stops while its outbox is half full."""
    design, generator = soak.design_window_test(1000), random.Random(seed)
    boot_script = soak.BOOT_SCRIPT.format(1000 * soak.TIMEOUT_S) + BLOCKING_METER_SCRIPT
    result, expected, proxies = WifiSoakResult(), {}, {}
    with ExitStack() as stack:
        store = stack.enter_context(Store(work_directory / "events.db", write=True))
        broker = stack.enter_context(Mosquitto(work_directory))
        for index in range(board_count):
            feed = soak.generate_signal(decision_count // board_count, seed * board_count + index)
            board = VirtualBoard(feed, math.inf)
            proxies[board] = proxy = stack.enter_context(TcpFaultInjector(broker.port))
            board.files = {"boot.py": link_script(boot_script).encode()} | build_wifi_files(
                Bundle([design]),
                board.node,
                BrokerSettings(HOST, proxy.port),
                keepalive_s=KEEPALIVE_S,
            )
            expected[stack.enter_context(board).node] = motewatch.replay(design, feed)
        result.decided = sum(map(len, expected.values()))
        collector = stack.enter_context(soak.CollectorProcess(store, "--from-mqtt", broker.url))
        trigger_counts = sorted(generator.sample(range(result.decided), fault_count))
        for fault, count in zip(cycle(FAULTS), trigger_counts):
            collector.wait_for_stored_count(expected, count)
            pause_s = generator.uniform(0.05, 0.5)
            board = generator.choice(list(proxies))
            result.faults[fault] += 1
            match fault:
                case "collector killed":
                    collector.kill_and_restart(pause_s)
                case "broker killed":
                    broker.kill()
                    time.sleep(pause_s)
                    broker.start()
                case "connection dropped":
                    proxies[board].drop_connections()
                case "socket stalled":
                    for proxy in proxies.values():
                        proxy.is_stalled = True
                    time.sleep(generator.uniform(*STALL_RANGE_S))
                    for proxy in proxies.values():
                        proxy.is_stalled = False
                case "Wi-Fi lost":
                    board.set_wifi_outage(True)
                    time.sleep(pause_s)
                    board.set_wifi_outage(False)
        collector.wait_for_stored_count(expected, result.decided)
        for board in proxies:
            events = list(store.events(nodes=[board.node]))
            soak.compare_with_replay(events, expected[board.node], result)
            identity = identify_board(board.port, soak.TIMEOUT_S)
            assert identity
            result.missed_samples += identity.heartbeat.missed
    return result


def run_fleet_load(
    work_directory: Path, node_count: int, events_per_s: float, duration_s: float
) -> FleetResult:
    """Have the nodes decide in turn, so that each event is its own MQTT message."""
    file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(file_limit, 8192), file_limit))
    with ExitStack() as stack:
        store = stack.enter_context(Store(work_directory / "events.db", write=True))
        broker = stack.enter_context(Mosquitto(work_directory))
        fleet = stack.enter_context(closing(SimulatedFleet(node_count, broker.port)))
        collector = stack.enter_context(soak.CollectorProcess(store, "--from-mqtt", broker.url))

        def serve_until_stored(event_count: int) -> None:
            def serve_and_check() -> bool:
                fleet.serve_commands(0)
                has_events = store.get_last_event_id() >= event_count
                return has_events and len(store.load_node_ids()) == node_count

            collector.wait_until(serve_and_check)

        serve_until_stored(0)
        start_cpu_s = collector.read_cpu_seconds()
        start_time, decided, event_count = time.monotonic(), 0, round(events_per_s * duration_s)
        while decided < event_count:
            due_count = min(int((time.monotonic() - start_time) * events_per_s), event_count)
            while decided < due_count:
                fleet.nodes[decided % node_count].emit_decision()
                decided += 1
            fleet.serve_commands(0)
            time.sleep(0.002)
        serve_until_stored(event_count)
        elapsed_s = time.monotonic() - start_time
        cpu_time_s = collector.read_cpu_seconds() - start_cpu_s
        sequences: dict[str, list[int | None]] = {}
        for event in store.events():
            sequences.setdefault(event.node if event.sequence else "", []).append(event.sequence)
    other_event_count = len(sequences.pop("", []))
    return FleetResult(
        decided,
        sum(map(len, sequences.values())),
        sum(sequences.get(node.id, []) != list(range(1, node.decided + 1)) for node in fleet.nodes),
        other_event_count,
        event_count / elapsed_s,
        max(node.max_outbox_count for node in fleet.nodes),
        1e6 * cpu_time_s / event_count,
    )


def _run_faults(work_directory: Path, seed: int) -> bool:
    result = run_fault_soak(work_directory, 100_000, 4, 60, seed)
    print(json.dumps(vars(result), indent=2))
    return result.is_consistent and result.counted_lost == result.missed_samples == 0


def _run_fleet(work_directory: Path, seed: int) -> bool:
    result = run_fleet_load(work_directory, 1000, 5000, 60)
    print(json.dumps(vars(result), indent=2))
    is_exact = not (result.mismatched_nodes or result.other_events)
    return is_exact and result.events_per_s > 4900 and result.max_outbox_count <= OUTBOX_CAPACITY


if __name__ == "__main__":
    sys.exit(soak.run_parts({"faults": _run_faults, "fleet": _run_fleet}, __doc__))
