"""Conversion between a spec and the `Origin` that its design keeps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from motewatch.schema.origin import LOG_KEYS, Origin
from motewatch.schema.signal import Source


def extract_origin(tables: Mapping[str, Any], spec: BaseModel) -> Origin | None:
    """Return the origin of an alarm or a monitor from log files, and None for any other design.

    `tables` is the spec as the user gave it, and `spec` its validated form.
    """
    if not getattr(spec, "has_recordings", False) or not hasattr(spec, "fault"):
        return None
    logs = {role: getattr(getattr(spec, table), key) for role, (table, key) in LOG_KEYS.items()}
    if not all(isinstance(source, Path) for sources in logs.values() for source in sources):
        return None
    omitted_keys = {*LOG_KEYS.values(), *(("sensor", key) for key in Source.model_fields)}
    settings = {
        name: {key: value for key, value in dict(table).items() if (name, key) not in omitted_keys}
        for name, table in tables.items()
    }
    try:
        settings = to_jsonable_python({name: table for name, table in settings.items() if table})
    except PydanticSerializationError:  # a Python object that no file can hold
        return None
    paths: dict[str, Any] = {role: tuple(map(Path.absolute, logs[role])) for role in logs}
    return Origin(settings=settings, **paths)


def build_spec_tables(origin: Origin, source: Source) -> dict[str, dict[str, Any]]:
    """Return the tables of the spec that `origin` describes, with the sensor `source`."""
    tables = {name: dict(table) for name, table in origin.settings.items()}
    tables["sensor"] = tables.get("sensor", {}) | source.model_dump(exclude_defaults=True)
    for role, (table, key) in LOG_KEYS.items():
        if logs := origin.get_logs(role):
            tables.setdefault(table, {})[key] = list(logs)
    return tables
