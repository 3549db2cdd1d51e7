import pytest

from motewatch.cli.output import format_decision


@pytest.mark.parametrize(
    ("direction", "channel", "feature", "expected"),
    [
        ("fall", "flow", "level", ": flow is lower than normal"),
        ("rise", 2, "dwell", ": channel 2 has stayed high for too long"),
        ("narrower", "flow", "channel_residual", ": flow varies less than normal"),
        ("wider", "x", "band 50-90 Hz", ": x has more energy than normal at 50-90 Hz"),
        ("wider", "x", "distance", ": the channels together deviate more than normal"),
        ("rise", "x", "kurtosis", " in x, by kurtosis"),
        ("rise", None, None, ""),
    ],
)
def test_alarm_text_states_the_cause(direction, channel, feature, expected):
    fields = {"decision": "alarm", "direction": direction, "channel": channel, "feature": feature}
    assert format_decision(fields) == f"alarm ({direction}){expected}"
