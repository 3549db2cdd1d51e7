"""Loading of the logs and arrays that a spec names."""

from dataclasses import fields
from pathlib import Path

import numpy as np

from motewatch.common.errors import InputError, prefix_errors
from motewatch.common.progress import Progress
from motewatch.recordings.logs import Log, LogOptions, read_log, read_logs
from motewatch.recordings.recording import Recording, split_by_label
from motewatch.schema.specs.change_detection import ChangeDetectionSpec
from motewatch.schema.specs.logs import LogsSpec
from motewatch.schema.specs.window_test import WindowTestSpec

MAX_READINGS = 20_000_000


def read_source(
    logs: LogsSpec, source: Path | np.ndarray, array_name: str, is_labelled: bool = False
) -> Log:
    """Read a file as `logs` specifies, or wrap an array as a log named `array_name`."""
    if is_labelled and (logs.label is None or not isinstance(source, Path)):
        raise InputError("logs.labelled must list files, and logs.label name their label column")
    if isinstance(source, Path):
        label = logs.label if is_labelled else None
        return read_log(source, logs.column, label=label, options=_get_log_options(logs))
    if not source.size:
        raise InputError(f"{array_name} is empty")
    values = np.where(np.isin(source, logs.missing), np.nan, source).astype(float)
    return Log(Path(array_name), (), values.reshape(len(source), -1), missing=logs.missing)


def _read_all_logs(logs: LogsSpec, source: Path | np.ndarray, name: str, role: str) -> list[Log]:
    """Read a source as `read_source` does. A 3-D .npy file holds several logs."""
    if isinstance(source, Path) and role != "labelled":
        return read_logs(source, logs.column, options=_get_log_options(logs))
    return [read_source(logs, source, name, role == "labelled")]


def _get_log_options(logs: LogsSpec) -> LogOptions:
    return LogOptions(**logs.model_dump(include={key.name for key in fields(LogOptions)}))


def load_recordings(
    spec: ChangeDetectionSpec | WindowTestSpec, progress: Progress
) -> tuple[list[Recording], list[Recording]]:
    """Return the normal and the fault recordings of `spec`. A repeated path is read once."""
    recordings: dict[str, list[Recording]] = {"normal": [], "fault": []}
    sources = [("normal", source) for source in spec.normal.recordings]
    sources += [("fault", source) for source in (spec.fault.recordings if spec.fault else ())]
    sources += [("labelled", source) for source in spec.logs.labelled]
    sources.sort(key=lambda item: not isinstance(item[1], Path))  # files name the columns
    roles: dict[Path, str] = {}
    reading_count = 0
    first_units: tuple[str | None, ...] = ()
    logs = spec.logs.model_copy(update={"rate_hz": spec.sensor.rate_hz or spec.logs.rate_hz})
    for index, (role, source) in enumerate(sources):
        progress("Reading the logs", index / len(sources))
        if isinstance(source, Path):
            if (path := source.resolve()) in roles:
                if roles[path] != role:
                    raise InputError(f"{source} is given as both {roles[path]} and {role}")
                continue
            roles[path] = role
        for log in _read_all_logs(logs, source, f"{role} recording {index + 1}", role):
            first_units = first_units or log.units
            if log.units != first_units and len(log.units) == len(first_units):
                log = log.convert_units(first_units)
            if (reading_count := reading_count + len(log.values)) > MAX_READINGS:
                raise InputError(
                    f"a design takes at most {MAX_READINGS:,} readings in all, and {log.path}"
                    f" brings the total to {reading_count:,}"
                )
            if role == "labelled":
                with prefix_errors(source):
                    normal, faults = split_by_label(log)
                recordings["normal"] += normal
                recordings["fault"] += faults
            else:
                recordings[role].append(Recording.from_log(log))
    if not recordings["normal"]:
        raise InputError("no row is labelled normal; label normal rows 0")
    return recordings["normal"], recordings["fault"]
