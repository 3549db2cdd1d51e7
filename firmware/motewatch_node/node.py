"""The firmware's main loop: sample, decide, report."""

import gc
import os
from time import sleep_ms

import machine
from micropython import const

from motewatch_core import image, native
from motewatch_core.detector import Detector
from motewatch_core.integers import MAX_SMALL_INT
from motewatch_node.errors import format_exception
from motewatch_node.node_id import load_node_id
from motewatch_node.protocol import WireProtocol
from motewatch_node.sample_clock import SensorExhausted
from motewatch_node.sampler_factory import create_samplers, get_block_length
from motewatch_node.sensors import stop_block_sensors
from motewatch_node.snapshots import SnapshotQueue
from motewatch_node.transport_serial import SerialTransport

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_node.sampler import Sampler

__all__ = ["SensorExhausted"]  # the virtual board's log raises it

_IDLE_MS = const(10)
_RESTART_DELAY_MS = const(1000)  # after a crash

# The host reads `running.watchdog`, `.watchdog_ms` and `.alarm_pin` from firmware of any release.
running: "Node | None" = None


class Node:
    """Runs the designs of an image. Only `load_image`, `start_sampling` and errors allocate."""

    def __init__(self, protocol: WireProtocol) -> None:
        self.protocol = protocol
        self.detectors: list[Detector] = []
        self.samplers: list[Sampler] = []
        self.alarm_pin: Any = None
        self.watchdog: Any = None
        self.watchdog_ms = 0
        self.sensor_error = ""  # the latest that was reported
        self.keeps_setup_code = True  # see `motewatch_core.setup_code`

    def load_image(self, directory: str, overrides: "dict[str, Any] | None" = None) -> None:
        """Build new detectors and samplers from the image, with `overrides` replacing its keys."""
        native.import_module("setup_code")  # after a crash
        # Frequent collections keep live objects together. Otherwise the garbage from compiling the
        # kernels scatters them over the heap, and no free piece is large enough for a buffer.
        gc.collect()
        gc.threshold(gc.mem_free() // 16)
        try:
            self._build_designs(directory, overrides)
        finally:
            gc.threshold(-1)

    def _build_designs(self, directory: str, overrides: "dict[str, Any] | None") -> "Any":
        self.samplers = []
        stop_block_sensors()
        with open(directory + "/image.bin", "rb") as file:
            contents = image.unpack(file.read())
        contents.update(overrides or {})
        capacity = max(map(get_block_length, contents["samplers"]))
        detectors = [
            Detector(config, self._handle_outcome, capacity) for config in contents["programs"]
        ]
        if any("baseline" in config["step"] for config in contents["programs"]):
            from motewatch_node.baselines import attach_stores

            attach_stores(detectors, is_trial=directory.endswith("/new"))
        self.samplers = create_samplers(contents["samplers"], detectors, self._report_sensor_error)
        self.detectors = detectors
        self.protocol.set_firmware_version(contents.get("firmware", ""))
        if settings := contents.get("snapshots"):
            self.protocol.snapshots = self.protocol.snapshots or SnapshotQueue(settings)
            self.protocol.snapshots.attach_detectors(detectors, self.samplers)
        self.watchdog_ms = contents["watchdog_ms"]
        if contents["alarm_pin"] is not None:
            self.alarm_pin = machine.Pin(contents["alarm_pin"], machine.Pin.OUT, value=0)
        return contents

    def start_sampling(self) -> None:
        """Announce the designs, start the watchdog, and make the first samples due."""
        self.protocol.set_detectors(self.detectors)
        if self.watchdog_ms and not self.watchdog:
            self.watchdog = machine.WDT(timeout=self.watchdog_ms)
        self.protocol.max_pause_us = min(sampler.clock.tick_us for sampler in self.samplers)
        if not self.keeps_setup_code:
            native.import_module("setup_code").unload_setup_code()
        gc.collect()
        self.protocol.measure_heap()
        for sampler in self.samplers:
            sampler.clock.reset_deadline()

    def run_iteration(self) -> None:
        """Run the protocol until a sample is due, then take it, or a whole block if idle."""
        protocol, samplers = self.protocol, self.samplers
        if self.watchdog:
            self.watchdog.feed()
        is_busy = protocol.run_step()
        if not samplers:
            if not is_busy:
                sleep_ms(_IDLE_MS)
            return
        sampler = samplers[0]
        if not (is_only_sampler := sampler is samplers[-1]):
            for other in samplers:
                if (
                    other is not sampler
                    and other.clock.get_remaining_us() < sampler.clock.get_remaining_us()
                ):
                    sampler = other
        clock = sampler.clock
        while is_busy and clock.get_remaining_us() > 0:
            is_busy = protocol.run_step()
        try:
            sampler.take_samples(is_only_sampler and not is_busy)
        except SensorExhausted:
            sampler.flush()
            samplers.remove(sampler)
        if missed_count := clock.pop_missed_count():
            protocol.missed_count += min(missed_count, MAX_SMALL_INT - protocol.missed_count)

    def _handle_outcome(self, detector: Detector, outcome: int) -> None:
        self.protocol.enqueue_outcome(detector, outcome)
        if self.alarm_pin:
            is_alarm_active = False
            for other in self.detectors:  # any() would allocate a generator
                is_alarm_active = is_alarm_active or other.algorithm.is_alarm_active
            self.alarm_pin.value(is_alarm_active)
        snapshots, outbox = self.protocol.snapshots, self.protocol.outbox
        if snapshots and outbox and outcome >= 0 and detector in snapshots.recorders:
            snapshots.recorders[detector].handle_decision(outcome, outbox)

    def _report_sensor_error(self, error: BaseException) -> None:
        message = "the sensor raised " + format_exception(error)
        if message != self.sensor_error:
            self.sensor_error = message
            self.protocol.report_error(message)


def create_protocol(directory: str, transport: SerialTransport) -> "Any":
    """Return the protocol of the node in `directory`. A radio is not started."""
    if "network.json" not in os.listdir(directory):
        return WireProtocol(load_node_id(), transport)
    module = native.import_module("wifi_protocol", "motewatch_node")
    return module.WifiProtocol(load_node_id(), transport, directory)


def _create_node(directory: str, transport: SerialTransport) -> "Any":
    if "sleep.json" in os.listdir(directory):
        module = native.import_module("sleep_node", "motewatch_node")
        return module.create_sleep_node(directory, transport)
    protocol = create_protocol(directory, transport)
    node = Node(protocol)
    if hasattr(protocol, "start_network"):
        protocol.node = node
        protocol.start_network()
    else:  # an update over the air builds detectors while the node runs
        node.keeps_setup_code = False
    return node


def main(directory: str) -> None:
    """Run the image in `directory` until the host confirms an interrupt.

    After a crash the designs restart from their initial state, and the outbox is kept.
    """
    global running
    transport = SerialTransport()
    running = node = _create_node(directory, transport)
    is_started = False
    idle_count = 0  # iterations before the next start, in which the protocol reports a crash
    try:
        while True:
            try:
                while idle_count:
                    idle_count -= 1
                    node.run_iteration()
                if not is_started:
                    node.load_image(directory)
                    node.start_sampling()
                    is_started = True
                while True:
                    node.run_iteration()
            except KeyboardInterrupt:
                transport.confirm_interrupt()
            except image.ImageError as error:
                node.protocol.report_error("%s; flash the board again" % error)
                idle_count = MAX_SMALL_INT
            except Exception as error:
                node.samplers = []
                is_started = False
                gc.collect()
                node.protocol.report_error(format_exception(error))
                # If an idle iteration crashed, another would too.
                idle_count = 0 if idle_count else _RESTART_DELAY_MS // _IDLE_MS
    finally:
        stop_block_sensors()
        if node.alarm_pin:
            node.alarm_pin.value(0)  # an output keeps its level across a soft reset
        if hasattr(node.protocol, "stop_network"):
            node.protocol.stop_network()  # so does an ESP32's radio, which disables its ADC2


native.import_module("setup_code")  # which has the constructors of the linked firmware
