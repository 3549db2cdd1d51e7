"""Installing a bundle atomically: after any interruption, the old or the new designs start."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from motewatch.boards import firmware
from motewatch.boards.battery_life import BatteryEstimate, check_sleep_mode, estimate_battery_life
from motewatch.boards.bundle import INSTALL_DIRECTORY, Bundle
from motewatch.boards.firmware import NETWORK_FILE, compute_digest, is_generated_main
from motewatch.boards.load_trial import check_load
from motewatch.boards.network import (
    NetworkSettings,
    build_network_files,
    check_adc_pins,
    compute_sensor_digests,
)
from motewatch.boards.pins import check_adc_voltage, check_alarm_pin
from motewatch.boards.preview import SensorPreview, preview_sensors
from motewatch.boards.repl import BOOT_TIMEOUT_S, BoardError, Repl, connect_repl
from motewatch.boards.sleep import check_sleep_support
from motewatch.boards.staging import (
    STAGING_DIRECTORY,
    BoardMemoryError,
    stage_files,
    upload_file,
)
from motewatch.collector.stale_entities import withdraw_stale_entities
from motewatch.common.errors import InputError, MotewatchError, PromiseError, prefix_errors
from motewatch.common.progress import Progress, ignore_progress
from motewatch.transport.frames import NetworkStatus
from motewatch.transport.identify import Identity, identify_board
from motewatch.transport.node_keys import MissingKeyError, NodeKey, load_node_key, save_node_key
from motewatch.transport.serial_ports import PortError

MIN_FREE_HEAP_BYTES = 8192  # for exceptions and the sensor's own allocations
STARTING_STAGE = "starting"  # the stage from which the new designs are on the board
START_TIMEOUT_S = BOOT_TIMEOUT_S + 20
RETRY_INTERVAL_S = 0.25
WIFI_HEAP_BYTES = 16 << 10  # for buffers and the publisher's queue
COLLECTOR_MARKER = "has_collector"  # a file that the firmware creates
NETWORK_TIMEOUT_S = 90
MAX_NETWORK_FAILURES = 2  # a first attempt to join often fails

_NETWORK_FAILURES = {
    "ssid": "SSID: the board finds no 2.4 GHz network with that name",
    "password": "password: the access point refused the Wi-Fi password",
    "join": "Wi-Fi: the board did not join; check the SSID, the password and the DHCP server",
    "address": "address: the board cannot connect to the broker's host and port",
    "tls": "TLS: the handshake failed; check --mqtt-ca, the URL's host name and port, and --ntp",
    "login": "login: check MOTEWATCH_MQTT_USERNAME, MOTEWATCH_MQTT_PASSWORD and that user's ACL,"
    " and that the port serves MQTT 5 with the URL's scheme",
}

_LOAD_DESIGNS_CODE = f"""
from motewatch_node.node import Node, SerialTransport, WireProtocol
trial = Node(WireProtocol("trial", SerialTransport()))
trial.load_image({STAGING_DIRECTORY!r})
trial.protocol.set_detectors(trial.detectors)
gc.collect()
"""


class NetworkError(MotewatchError):
    """The designs run, but the node did not reach its broker. `step` names what failed."""

    def __init__(self, status: NetworkStatus | None) -> None:
        self.step = status.step if status else "starting"
        reason = _NETWORK_FAILURES.get(self.step, f"no connection in {NETWORK_TIMEOUT_S} s")
        detail = f" ({status.detail.strip()})" if status and status.detail else ""
        super().__init__(
            f"the node did not reach the broker. Failed step: {reason}{detail}."
            " The designs are running, and the node keeps retrying"
        )


@dataclass(frozen=True)
class FlashResult:
    """The state of a board that is confirmed to run the flashed designs."""

    port: str
    node: str
    designs: dict[str, str]  # hashes, by name
    free_bytes: int
    missed_count: int  # samples missed since the restart
    previews: tuple[SensorPreview, ...]
    main_backup_name: str | None  # of the copy of the user's own main.py, if there was one
    warnings: tuple[str, ...]
    broker_address: str | None = None  # of the broker that a Wi-Fi node has reached
    battery: BatteryEstimate | None = None  # of a node that sleeps


def flash(
    port: str,
    bundle: Bundle,
    progress: Progress = ignore_progress,
    network: NetworkSettings | None = None,
    *,
    on_interrupt: Callable[[Repl], object] | None = None,
) -> FlashResult:
    """Install `bundle` on a board, restart it, and confirm that it runs the designs.

    The restart empties the board's outbox: call `drain_outbox` first to store its events.

    Args:
        port: The board's serial port.
        bundle: The designs and board settings.
        progress: Called with each stage's name and completed fraction.
        network: Makes the board a Wi-Fi node, and saves its key for this user.
        on_interrupt: Called once the board's program has stopped; see `drain_interrupted_board`.

    Raises:
        InputError: If the port, the sensor or the alarm pin is unusable, or the board lacks the
            memory or the speed for the designs. The board then restarts its previous program.
        PromiseError: If the files were installed, but the designs did not start.
        NetworkError: If the designs run, but the node did not reach the broker.
    """
    progress("connecting", 0)
    firmware.compile_firmware()  # it is cached; later, a watchdog would go unfed meanwhile
    with prefix_errors(port), connect_repl(port, on_interrupt) as repl:
        files, battery = bundle.own_files, None
        if bundle.sleep:
            chip = repl.evaluate_expression("__import__('sys').implementation._machine")
            check_sleep_support(chip, bundle.sleep.mode)
            battery = estimate_battery_life(bundle, chip, has_wifi=bool(network))
        if network:
            node_id, node_key = _prepare_node_key(repl, bundle)
            files = files | build_network_files(network, bundle, node_id, node_key)
            with suppress(BoardError):  # a node that has had a collector must keep reporting losses
                repl.run_code(f"os.stat('{INSTALL_DIRECTORY}/{COLLECTOR_MARKER}')")
                files[COLLECTOR_MARKER] = b""
        if bundle.alarm_pin is not None:
            check_alarm_pin(repl, bundle.alarm_pin)
        pins = sorted({pin for signal in bundle.signals for pin in signal.source.adc_pins})
        warnings = tuple(filter(None, (check_adc_voltage(repl, pin) for pin in pins)))
        if bundle.sleep and (warning := check_sleep_mode(bundle, chip, bool(network))):
            warnings += (warning,)
        with stage_files(repl, files, progress):
            if not network and repl.evaluate_expression(
                f"path_exists('{INSTALL_DIRECTORY}/{NETWORK_FILE}')"
            ):
                warnings += ("this board was a Wi-Fi node; without --wifi it now needs the cable",)
            progress("reading the sensor", 0)
            previews = tuple(preview_sensors(repl, bundle))
            _check_memory(repl, has_wifi=bool(network))
            progress("measuring the load", 0)
            check_load(repl, bundle)
            main_backup_name = _install_staged_files(repl)
            if network:
                facts = {
                    "firmware_version": bundle.contents["firmware"],
                    "sensor_files": compute_sensor_digests(bundle),
                    "design_names": tuple(bundle.design_hashes),
                    "discovery_prefix": network.broker.discovery_prefix,
                    "sleep_mode": bundle.sleep.mode if bundle.sleep else "",
                    "check_in_interval_s": bundle.sleep.check_in_interval_s if bundle.sleep else 0,
                }
                save_node_key(node_id, node_key.model_copy(update=facts))
    progress(STARTING_STAGE, 0)
    with prefix_errors(port):
        heartbeat = _wait_for_designs(port, bundle).heartbeat
        if network:
            wait_for_broker(port)
            try:
                withdraw_stale_entities(network.broker, node_id, bundle.designs)
            except OSError as error:  # the board may reach a broker that this computer cannot
                message = f"{network.broker}: {error}, so entities of earlier designs may remain"
                warnings += (message,)
    return FlashResult(
        port=port,
        node=heartbeat.node,
        designs=bundle.design_hashes,
        free_bytes=heartbeat.free,
        missed_count=heartbeat.missed,
        previews=previews,
        main_backup_name=main_backup_name,
        warnings=warnings,
        broker_address=network.broker.address if network else None,
        battery=battery,
    )


def _prepare_node_key(repl: Repl, bundle: Bundle) -> tuple[str, NodeKey]:
    """Check that the board suits Wi-Fi. Return its node id and key, which is saved if it is new."""
    try:
        repl.run_code("import network; network.WLAN")
    except BoardError:
        raise InputError(
            "--wifi needs a Pico W, a Pico 2 W or an ESP32, with that board's MicroPython build"
        ) from None
    repl.run_code(firmware.read_script("node_id"))
    node_id, chip = repl.evaluate_expression("(load_node_id(), sys.implementation._machine)")
    check_adc_pins(chip, bundle)
    try:
        node_key = load_node_key(node_id)  # copies on other computers stay valid
    except MissingKeyError:
        node_key = NodeKey(chip=chip)
        save_node_key(node_id, node_key)
    return node_id, node_key


def wait_for_broker(port: str) -> None:
    """Return when the Wi-Fi node on `port` is online, or raise NetworkError."""
    deadline, status = time.monotonic() + NETWORK_TIMEOUT_S, None
    while (remaining_s := deadline - time.monotonic()) > 0:
        if identity := identify_board(port, remaining_s):
            status = identity.heartbeat.network
        if status and status.step == "online":
            return
        if status and status.failure_count >= MAX_NETWORK_FAILURES:
            break
        time.sleep(RETRY_INTERVAL_S)
    raise NetworkError(status)


def _check_memory(repl: Repl, *, has_wifi: bool) -> None:
    try:
        if has_wifi:
            repl.run_code("import motewatch_node.wifi_protocol")
        repl.run_code(firmware.link_script(_LOAD_DESIGNS_CODE))
    except BoardError as error:
        if error.exception.startswith("MemoryError"):
            raise BoardMemoryError("it ran out while loading them") from None
        raise InputError(f"the firmware does not load on this board: {error}") from None
    free_bytes = repl.evaluate_expression("gc.mem_free()")
    if free_bytes < MIN_FREE_HEAP_BYTES + has_wifi * WIFI_HEAP_BYTES:
        raise BoardMemoryError(f"they leave only {free_bytes} bytes")
    repl.run_code("del trial")


def _install_staged_files(repl: Repl) -> str | None:
    main_source = firmware.read_script("main")
    installed_digest = repl.evaluate_expression("compute_digest('main.py')")
    backup_name: str | None = None
    if installed_digest and not is_generated_main(installed_digest):
        backup_name = repl.evaluate_expression("back_up_main()")
    repl.run_code("activate_staged_files()")
    if installed_digest != compute_digest(main_source):
        upload_file(repl, repl.evaluate_expression("TEMPORARY_PATH"), main_source)
        repl.run_code("os.rename(TEMPORARY_PATH, 'main.py')")
    return backup_name


def _wait_for_designs(port: str, bundle: Bundle) -> Identity:
    deadline = time.monotonic() + START_TIMEOUT_S
    while (remaining_s := deadline - time.monotonic()) > 0:
        try:
            identity = identify_board(port, remaining_s)
        except PortError:  # a hard reset removes a USB port briefly
            identity = None
        if identity and identity.designs == bundle.design_hashes:
            return identity
        if identity:
            reason = (
                identity.heartbeat.error or f"it runs {', '.join(identity.designs) or 'nothing'}"
            )
            raise PromiseError(f"the board did not start the designs that were sent: {reason}")
        time.sleep(RETRY_INTERVAL_S)
    raise PromiseError(
        "the files are on the board, but it did not start them: see whether its boot.py ever"
        " ends, and what `mpremote repl` shows after Ctrl-D"
    )
