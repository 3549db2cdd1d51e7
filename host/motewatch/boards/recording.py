"""Recording a sensor's raw samples to a log that `design` reads without options."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from motewatch.boards.block_sampling import list_rates_hz
from motewatch.boards.firmware import compile_firmware, read_sensor_files
from motewatch.boards.log_formats import LogFormat, open_log_format
from motewatch.boards.log_writer import LogWriteError, LogWriter
from motewatch.boards.pins import check_adc_voltage
from motewatch.boards.repl import Repl, connect_repl
from motewatch.boards.sample_stream import Reading, stream_samples
from motewatch.boards.sampling import build_sensor_settings
from motewatch.boards.sensor_clock import SensorClock
from motewatch.boards.staging import stage_files
from motewatch.common.errors import InputError, prefix_errors
from motewatch.common.files import check_output_is_not_input, make_relative_path
from motewatch.common.progress import Progress, ignore_progress
from motewatch.schema.signal import Source

MAX_PERIOD_COUNT = 100_000_000
MAX_INITIAL_FAILURE_COUNT = 20  # failed reads before the first valid sample
RATE_CHECK_DURATION_S = 2  # a rate is judged once, after this time and RATE_CHECK_PERIOD_COUNT
RATE_CHECK_PERIOD_COUNT = 20
MAX_MISSED_FRACTION = 1 / 3  # of a polled sensor; a block sensor is recorded in bursts instead
ACCELERATION_UNIT = "g"


class SampleRateError(InputError):
    """The board missed more than MAX_MISSED_FRACTION of a recording's first samples."""

    def __init__(self, rate_hz: float, achieved_rate_hz: float, partial_path: Path | None) -> None:
        self.achieved_rate_hz = achieved_rate_hz
        detail = f". The samples so far are in {partial_path}" if partial_path else ""
        super().__init__(
            f"--rate {rate_hz:g} Hz is too high: the board read and sent only"
            f" {achieved_rate_hz:.4g} samples per second. Use a rate below that{detail}"
        )


@dataclass
class RecordingResult:
    """Counts of what a log holds. A failed read and a missed sample are each an empty row.

    The exception is a long gap of a block sensor, which starts a new segment.
    """

    rate_hz: float  # in the log's metadata: measured, if the sensor has its own clock
    segment_count: int = 1
    period_count: int = 0
    sample_count: int = 0
    failed_count: int = 0
    missed_count: int = 0
    first_error: str | None = None  # of the failed reads
    stop_reason: str | None = None  # set if the recording ended early
    warning: str | None = None  # about the ADC's input range

    @property
    def missed_fraction(self) -> float:
        return self.missed_count / max(self.period_count, 1)


def validate_recording(sensor: Source, rate_hz: float, duration_s: float, unit: str | None) -> None:
    """Raise InputError if no board can make this recording; see `record_sensor`."""
    if not 1 <= duration_s * rate_hz + 0.5 <= MAX_PERIOD_COUNT:
        raise InputError(
            f"--rate ({rate_hz:g} Hz) times --seconds ({duration_s:g}) must be from 1 to"
            f" {MAX_PERIOD_COUNT:,} samples"
        )
    build_sensor_settings(sensor, rate_hz)
    if list_rates_hz(sensor) and unit not in (None, ACCELERATION_UNIT):
        raise InputError(f"--unit {unit}: an accelerometer is recorded in {ACCELERATION_UNIT}")


def record_sensor(
    port: str,
    sensor: Source,
    rate_hz: float,
    duration_s: float,
    path: Path,
    unit: str | None = None,
    progress: Progress = ignore_progress,
    *,
    on_interrupt: Callable[[Repl], object] | None = None,
) -> RecordingResult:
    """Record a board's sensor to `path`, then restart the board's previous program.

    After Ctrl-C or a disconnection, the log holds the samples received until then.

    Args:
        port: The board's serial port.
        sensor: The ADC pins, built-in device or sensor file to sample.
        rate_hz: The sample rate.
        duration_s: The length of the recording.
        path: The CSV, .wav or .npy file to write. It is replaced only when the recording ends.
        unit: The samples' unit, for the log's header.
        progress: Called with each stage's name and completed fraction.
        on_interrupt: Called once the board's program has stopped; see `drain_interrupted_board`.

    Raises:
        LogWriteError: If a write or the final rename fails; it names the file with the samples.
        SampleRateError: If the board cannot poll at `rate_hz`; it names the achieved rate.
        InputError: If no valid sample was received.
    """
    validate_recording(sensor, rate_hz, duration_s, unit)
    settings, files = build_sensor_settings(sensor, rate_hz), read_sensor_files([sensor])
    driver = settings.get("driver", {})
    rate_hz = driver.get("rate_hz", rate_hz)
    period_count = max(round(duration_s * rate_hz), 1)
    check_output_is_not_input(path, [*filter(None, [sensor.file]), *sensor.drivers])
    metadata = _build_metadata(sensor, rate_hz, unit, path.parent)
    result, clock = RecordingResult(rate_hz), SensorClock(rate_hz)

    def open_log(column_count: int) -> LogFormat:
        result.rate_hz = metadata["rate_hz"] = clock.estimate_rate_hz()
        scale = 1 if sensor.adc_pins else driver.get("scale")
        return open_log_format(path, writer, metadata, column_count, scale)

    compile_firmware()  # it is cached; later, a watchdog would go unfed meanwhile
    with LogWriter(path) as writer:
        try:
            with (
                prefix_errors(port),
                connect_repl(port, on_interrupt) as repl,
                stage_files(repl, files, progress),
            ):
                for pin in sensor.adc_pins:
                    result.warning = result.warning or check_adc_voltage(repl, pin)
                readings = stream_samples(repl, settings, rate_hz, period_count, clock)
                if not sensor.adc_pins:  # the ADC runs from the board's crystal
                    readings = _delay_readings(readings, RATE_CHECK_DURATION_S * rate_hz)
                _write_rows(open_log, writer, readings, period_count, result, progress)
                if not result.sample_count:
                    cause = result.first_error or "read() returned None"
                    raise InputError(f"the sensor gave no valid sample: {cause}")
        except LogWriteError, SampleRateError:
            raise
        except (InputError, KeyboardInterrupt) as error:
            if not result.sample_count:
                raise
            result.stop_reason = str(error) or "interrupted"
        writer.commit_log()
    return result


def _check_rate(result: RecordingResult, writer: LogWriter) -> None:
    if result.sample_count and result.missed_fraction > MAX_MISSED_FRACTION:
        achieved_rate_hz = result.rate_hz * (1 - result.missed_fraction)
        raise SampleRateError(result.rate_hz, achieved_rate_hz, writer.partial_path)


def _build_metadata(
    sensor: Source, rate_hz: float, unit: str | None, log_directory: Path
) -> dict[str, Any]:
    """Return the rate, unit and sensor, which a design inherits from the log."""
    if list_rates_hz(sensor):
        unit = ACCELERATION_UNIT
    metadata = {"rate_hz": rate_hz, "unit": unit} | sensor.model_dump(exclude={"file", "drivers"})
    if sensor.file:
        metadata["file"] = make_relative_path(sensor.file, log_directory)
        metadata["drivers"] = [
            make_relative_path(driver, log_directory) for driver in sensor.drivers
        ]
    return {key: value for key, value in metadata.items() if value is not None}


def _delay_readings(readings: Iterable[Reading], period_count: float) -> Iterator[Reading]:
    """Withhold a block sensor's first `period_count` periods, while its rate is measured."""
    readings, withheld = iter(readings), []
    try:
        for reading in readings:
            withheld.append(reading)
            if not reading.is_block or reading.period >= period_count:
                break
    except InputError, KeyboardInterrupt:
        yield from withheld
        raise
    yield from withheld
    yield from readings


def _write_rows(
    open_log: Callable[[int], LogFormat],
    writer: LogWriter,
    readings: Iterable[Reading],
    period_count: int,
    result: RecordingResult,
    progress: Progress,
) -> None:
    """Write the log from the first valid sample, which sets the column count."""
    log, column_count, is_block = None, 0, False
    progress_interval, progress_period = math.ceil(result.rate_hz / 10), 0
    rate_check_period = max(RATE_CHECK_DURATION_S * result.rate_hz, RATE_CHECK_PERIOD_COUNT)
    # After SIGKILL, this is the only message that names the file.
    stage = f"recording to {writer.partial_path.name}" if writer.partial_path else "recording"
    for period, rows, error, is_block in readings:
        if not result.period_count <= period < period_count:
            continue
        missed_periods = range(result.period_count, period)
        result.period_count = period + (1 if rows is None else len(rows))
        result.missed_count += len(missed_periods)
        if log and missed_periods:
            log.append_gap(missed_periods, is_block)
            result.segment_count += is_block
        if rows is not None and np.isfinite(rows).any() and column_count in (0, rows.shape[1]):
            column_count = rows.shape[1]
            log = log or open_log(column_count)
            log.append_rows(period, rows)
            result.sample_count += len(rows)
        elif rows is not None or error:
            result.failed_count += 1
            values = () if rows is None else tuple(rows[0].tolist())
            result.first_error = result.first_error or error or f"read() returned {values}"
            if log:
                log.append_gap(range(period, period + 1), False)
            elif result.failed_count >= MAX_INITIAL_FAILURE_COUNT:
                return
        if missed_periods.start <= rate_check_period < result.period_count and not is_block:
            _check_rate(result, writer)
        if result.period_count > progress_period:
            progress_period = result.period_count - 1 + progress_interval
            progress(stage, (result.period_count - 1) / period_count)
    if result.period_count <= rate_check_period and not is_block:
        _check_rate(result, writer)
