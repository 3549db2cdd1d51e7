"""The files that a board needs to run a set of designs: firmware, sensor files and image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from motewatch.boards import firmware
from motewatch.boards.firmware import Files
from motewatch.boards.sampling import apply_sensor_choice, build_samplers, validate_signal
from motewatch.boards.sleep import SleepSettings, schedule_samplers
from motewatch.boards.snapshot_settings import build_snapshot_settings
from motewatch.common.errors import InputError, prefix_errors
from motewatch.common.version import __version__
from motewatch.playback.detector_config import build_detector_config
from motewatch.schema.design import Design
from motewatch.schema.signal import Signal, Source
from motewatch_core import image, native

INSTALL_DIRECTORY = "motewatch/current"
MAX_DESIGNS = 64
MAX_NAME_BYTES = 100
WATCHDOG_MS = 8000  # an RP2040's maximum is 8,388 ms


@dataclass(frozen=True)
class Bundle:
    """The designs and settings for one board.

    Attributes:
        designs: 1 to MAX_DESIGNS designs with distinct names.
        sensor: Overrides the sensor that each design names.
        alarm_pin: GPIO number or pin name, such as "LED"; high while any design is in alarm.
        watchdog: Whether the board resets after WATCHDOG_MS without a main-loop iteration.
        channels: Overrides which of the sensor's channels, counted from 1, feed each design.
        sleep: Makes the board sleep between samples.

    Raises:
        InputError: If a design cannot run on a board, or a sensor file cannot be read.
    """

    designs: Sequence[Design]
    sensor: Source | None = None
    alarm_pin: int | str | None = None
    watchdog: bool = False
    channels: Sequence[int] = ()
    sleep: SleepSettings | None = None

    def __post_init__(self) -> None:
        names = [design.name for design in self.designs]
        if not 0 < len(names) <= MAX_DESIGNS:
            raise InputError(f"a board takes from 1 to {MAX_DESIGNS} designs, got {len(names)}")
        for name, signal in zip(names, self.signals, strict=True):
            with prefix_errors(name):
                validate_signal(signal)
                if names.count(name) > 1:
                    raise InputError("two designs have this name; rename one of the files")
                if len(name.encode(errors="replace")) > MAX_NAME_BYTES:
                    raise InputError(f"a design's name must be at most {MAX_NAME_BYTES} bytes")
                if self.alarm_pin in signal.source.used_pins:
                    raise InputError(
                        f"--alarm-pin {self.alarm_pin} must differ from the sensor pin"
                    )
        _ = self.own_files  # raises for a missing file before any board is interrupted

    @cached_property
    def signals(self) -> list[Signal]:
        return [
            apply_sensor_choice(design.signal, self.sensor, self.channels)
            for design in self.designs
        ]

    @cached_property
    def contents(self) -> dict[str, Any]:
        """The contents of the board image."""
        configs = [build_detector_config(design) for design in self.designs]
        step_classes = [
            getattr(native.import_module(config["step"]["module"]), config["step"]["class"])
            for config in configs
        ]
        contents: dict[str, Any] = {
            "programs": configs,
            "samplers": build_samplers(
                self.signals, [step_class.supports_blocks for step_class in step_classes]
            ),
            "snapshots": build_snapshot_settings(self.designs),
            "firmware": __version__,
            "alarm_pin": self.alarm_pin,
            "watchdog_ms": WATCHDOG_MS if self.watchdog else 0,
        }
        if self.sleep:
            rates_hz = [signal.rate_hz for signal in self.signals]
            schedule_samplers(contents["samplers"], rates_hz, self.sleep.mode)
            if self.sleep.mode == "deep":  # a snapshot's history does not fit RTC memory
                del contents["snapshots"]
        return contents

    @property
    def design_hashes(self) -> dict[str, str]:
        return {config["name"]: config["hash"] for config in self.contents["programs"]}

    @cached_property
    def own_files(self) -> Files:
        """The files other than the firmware: sensor files, sleep settings and the image."""
        sensor_files = firmware.read_sensor_files(signal.source for signal in self.signals)
        sleep_files = {firmware.SLEEP_FILE: self.sleep.to_json()} if self.sleep else {}
        return sensor_files | sleep_files | {"image.bin": image.pack(self.contents)}

    def build_files(self, network_files: Files | None = None) -> Files:
        """Return every file, by its path from the root of the board's file system."""
        installed_files = firmware.merge_files(
            firmware.compile_firmware(), self.own_files | (network_files or {})
        )
        files = {
            f"{INSTALL_DIRECTORY}/{name}": content for name, content in installed_files.items()
        }
        return files | {"main.py": firmware.read_script("main")}
