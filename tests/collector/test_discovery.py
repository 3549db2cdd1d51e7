import jinja2
import pytest

from motewatch.collector.discovery import list_entities
from motewatch.schema.description import Channel, DesignDescription

STATE = {"hash": "0123abcd", "sensor_fault": 0, "sample": 7, "codes": [0, 3]}


@pytest.mark.parametrize(
    ("changes", "allows_missing", "expected"),
    [
        ({}, False, ["-10.0", "100.75"]),
        ({}, True, ["None", "100.75"]),
        ({"sample": 0}, False, ["None", "None"]),
        ({"sensor_fault": 1}, False, ["None", "None"]),
        ({"hash": "ffffffff"}, False, ["None", "None"]),
    ],
)
def test_value_is_shown_only_for_a_valid_code(changes, allows_missing, expected):
    channels = Channel("air", "°C", -10.0, 0.5), Channel("{{7*7}}", "", 100.0, 0.25)
    description = DesignDescription("estimator", 1, 0, 255, channels, allows_missing=allows_missing)
    description = DesignDescription.from_json(description.to_json())
    assert [
        jinja2.Template(entity.options["value_template"]).render(value_json=STATE | changes)
        for entity in list_entities("0123abcd", description, raises_alarms=False)
        if entity.key.startswith("value")
    ] == expected


def test_description_with_too_many_decision_dimensions_raises_value_error():
    description = DesignDescription("estimator", 1, 0, 255, (Channel("a", "", 0, 1),), "m", 10**6)
    with pytest.raises(ValueError, match="malformed"):
        DesignDescription.from_json(description.to_json())
