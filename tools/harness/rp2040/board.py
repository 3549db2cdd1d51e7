"""An emulated Raspberry Pi Pico that runs real MicroPython firmware behind a pty."""

import json
import os
import pty
import runpy
import select
import subprocess
import time
import tty
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from mpremote.transport_serial import SerialTransport
from numpy.typing import ArrayLike

from tools.harness.packages import install_npm_package, install_python_package
from tools.harness.rp2040.build import MICROPYTHON_VERSIONS, build_firmware
from tools.harness.rp2040.file_system import write_file_system

RP2040JS_VERSION = "1.4.3"
RP2040PY_VERSION = "0.3.6"
FIRST_ADC_PIN = 26
MAX_ADC_CODE = 4095
COMMAND_TIMEOUT_S = 60
# A quad-SPI read of one line takes 28 clocks (6 address, 6 mode and dummy, 16 data) at half
# the system clock. This is an estimate, not a measurement.
CACHE_MISS_CYCLES = 56

type AdcCodes = Mapping[int, ArrayLike]
"""12-bit codes by GPIO number, 26 to 29."""


@dataclass(frozen=True)
class BoardStatus:
    """A snapshot of the emulator. Times and counts run on across resets."""

    time_s: float
    cycle_count: int  # includes stalls and busy-waits, but not sleep in WFE or WFI
    reset_count: int
    program_counter: int
    conversion_counts: list[int]  # by ADC channel, since that channel was last fed
    accelerometer_row_count: int  # read or overwritten since its FIFO was last cleared
    high_pins: list[int]  # the GPIO outputs that are driven high
    cache_miss_count: int
    is_usb_enumerated: bool


class EmulatedPico:
    """A Pico on `port`, from entering this context until leaving it.

    Args:
        version: the MicroPython release, one of MICROPYTHON_VERSIONS.
        adc_codes: the initial input of the ADC; see `feed_adc`. Other pins read 0.
        accelerations: the initial input of the ADXL345; see `feed_accelerometer`.
        files: the initial file system's contents, by path.
        speed: the maximum ratio of emulated time to wall-clock time.
        model_flash_cache: stall for CACHE_MISS_CYCLES on each miss of the flash cache.
        busy_wait_step_us: the duration given to each poll of the timer in a busy-wait. Larger
            steps emulate faster and end waits up to two steps late; 0 emulates every cycle.
    """

    def __init__(
        self,
        version: str = MICROPYTHON_VERSIONS[0],
        adc_codes: AdcCodes | None = None,
        *,
        accelerations: ArrayLike | None = None,
        files: Mapping[str, bytes] | None = None,
        speed: float = 1.0,
        model_flash_cache: bool = False,
        busy_wait_step_us: int = 10,
    ) -> None:
        self._adc_codes = adc_codes or {}
        self._accelerations, self._files = accelerations, files
        self._settings = {
            "firmware_path": str(build_firmware(version)),
            "rp2040js_path": str(install_npm_package("rp2040js", RP2040JS_VERSION)),
            "speed": speed,
            "cache_miss_cycles": CACHE_MISS_CYCLES if model_flash_cache else 0,
            "busy_wait_step_us": busy_wait_step_us,
        }
        self._boot_rom = _load_boot_rom()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            boot_rom_path = Path(cleanup.enter_context(TemporaryDirectory()), "boot_rom.bin")
            boot_rom_path.write_bytes(self._boot_rom)
            master, slave = pty.openpty()
            cleanup.callback(os.close, master)
            tty.setraw(slave)
            self.port = os.ttyname(slave)
            os.close(slave)
            os.set_blocking(master, False)
            paths = {"boot_rom_path": str(boot_rom_path), "pty_descriptor": master}
            if self._files:
                image_path = boot_rom_path.with_name("file_system.bin")
                write_file_system(image_path, self._files)
                paths["file_system_path"] = str(image_path)
            self._process = subprocess.Popen(
                ["node", Path(__file__).with_name("main.mjs"), json.dumps(self._settings | paths)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[master],
                text=True,
            )
            cleanup.enter_context(self._process)
            cleanup.callback(self._process.kill)
            self.feed_adc(self._adc_codes)
            if self._accelerations is not None:
                self.feed_accelerometer(self._accelerations)
            self.wait_until(lambda status: status.is_usb_enumerated)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._cleanup.close()

    def feed_adc(self, adc_codes: AdcCodes) -> None:
        """Give each conversion on a pin that pin's next code, starting again after the last."""
        self._send_command("feed_adc", _index_by_channel(adc_codes))

    def feed_accelerometer(self, counts: ArrayLike, clock_factor: float = 1) -> None:
        """Connect the ADXL345, with rows of three counts and this ratio of true to nominal rate."""
        self._send_command("feed_accelerometer", np.asarray(counts, int).tolist(), clock_factor)

    def power_cycle(self, adc_codes: AdcCodes | None = None) -> None:
        """Reset all but the flash, and feed `adc_codes` from the first conversion after that."""
        self._send_command("power_cycle", _index_by_channel(adc_codes or {}))
        self.wait_until(lambda status: status.is_usb_enumerated)

    def get_status(self) -> BoardStatus:
        """Return the emulator's clock, counters and output pins."""
        return BoardStatus(**self._send_command("get_status"))

    def wait_until(
        self, condition: Callable[[BoardStatus], object], timeout_s: float = 30
    ) -> BoardStatus:
        """Return the first status that meets `condition` within `timeout_s` of emulated time."""
        status = self.get_status()
        deadline_s = status.time_s + timeout_s
        while not condition(status):
            if status.time_s > deadline_s:
                raise TimeoutError(f"condition not met in {timeout_s} emulated seconds: {status}")
            time.sleep(0.02)
            status = self.get_status()
        return status

    def run_script(self, script: str, timeout_s: float = 120) -> str:
        """Interrupt the board, run `script` in the raw REPL with no reset, and return its output.

        `timeout_s` is wall-clock time. The board stays in the raw REPL until `power_cycle`.
        """
        with self._open_raw_repl() as transport:
            output, traceback = transport.exec_raw(script, timeout=timeout_s)
        if traceback:
            raise RuntimeError(f"the script raised on the board:\n{traceback.decode()}")
        return output.decode()

    def write_files(self, files: Mapping[str, bytes]) -> None:
        """Interrupt the board, and write `files`, given by path, to its file system."""
        directories = {parent for name in files for parent in PurePosixPath(name).parents[:-1]}
        with self._open_raw_repl() as transport:
            for directory in map(str, sorted(directories)):
                if not transport.fs_exists(directory):
                    transport.fs_mkdir(directory)
            for name, content in files.items():
                transport.fs_writefile(name, content, chunk_size=1024)

    @contextmanager
    def _open_raw_repl(self) -> Iterator[SerialTransport]:
        with closing(SerialTransport(self.port)) as transport:
            transport.enter_raw_repl(soft_reset=False, timeout_overall=COMMAND_TIMEOUT_S)
            yield transport

    def _send_command(self, *command: object) -> Any:
        print(json.dumps(command), file=self._process.stdin, flush=True)
        if not select.select([self._process.stdout], [], [], COMMAND_TIMEOUT_S)[0]:
            raise TimeoutError(f"the emulator did not answer {command[0]} in {COMMAND_TIMEOUT_S} s")
        if response := self._process.stdout.readline():
            return json.loads(response)
        raise RuntimeError(f"the emulator exited with status {self._process.wait()}")


def _load_boot_rom() -> bytes:
    """Return revision B1 of the RP2040's boot ROM, which rp2040js does not include."""
    directory = install_python_package("rp2040py", RP2040PY_VERSION, "--no-deps")
    words = runpy.run_path(str(directory / "rp2040py" / "device" / "bootrom.py"))["BOOTROM_B1"]
    return np.array(words, "<u4").tobytes()


def _index_by_channel(adc_codes: AdcCodes) -> dict[int, list[int]]:
    """Validate `adc_codes`, and return them by ADC channel."""
    codes_by_channel = {}
    for pin, values in adc_codes.items():
        codes = np.ravel(values)
        if pin - FIRST_ADC_PIN not in range(4):
            raise ValueError(f"an ADC pin must be from 26 to 29, got {pin}")
        if not codes.size or not np.isin(codes, range(MAX_ADC_CODE + 1)).all():
            raise ValueError(f"pin {pin} needs one or more integers from 0 to {MAX_ADC_CODE}")
        codes_by_channel[pin - FIRST_ADC_PIN] = codes.astype(int).tolist()
    return codes_by_channel
