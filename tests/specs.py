"""Specs that several tests share."""

import copy

SENSOR = {"pin": 26, "bits": 12, "range": [0.0, 1.0], "rate_hz": 1000}
VARIANCE_TEST = {
    "kind": "test",
    "sensor": SENSOR | {"range": [-1.0, 1.0]},
    "normal": {"moments": {"x": 0.0, "x^2": {"max": 0.1}}},
    "fault": {"moments": {"x": 0.0, "x^2": {"min": 0.4}}},
    "goal": {"window": 200, "false_alarm_probability": 4.539993e-5},
}
LEVEL_ALARM = {
    "kind": "alarm",
    "sensor": SENSOR,
    "normal": {"moments": {"x": {"min": 0.18, "max": 0.22}, "(x - 0.2)^2": {"max": 0.01}}},
    "fault": {"moments": {"x": {"min": 0.5}, "(x - 0.55)^2": {"max": 0.02}}},
    "goal": {"false_alarms": "1/year"},
}


def replace_tables(spec, **tables):
    """Return a copy of a spec with some tables replaced, or omitted where they are None."""
    return {
        key: value for key, value in (copy.deepcopy(spec) | tables).items() if value is not None
    }


def build_recordings_spec(normal, fault=None, period=1e6, **tables):
    spec = {
        "kind": "alarm",
        "normal": {"recordings": normal},
        "goal": {"false_alarms": f"1/{period:g} samples"},
    }
    return replace_tables(spec, fault=fault and {"recordings": fault}) | tables
