import pytest

from motewatch import InputError
from motewatch.common import units


@pytest.mark.parametrize(
    ("text", "samples"),
    [
        ("1/month", 2 * 2_629_800),
        ("2/day", 86_400),
        ("1 per 10 Years", 2 * 315_576_000),
        ("1/1e6 samples", 1e6),
        ("0.5/h", 14_400),
    ],
)
def test_false_alarm_rate_converts_to_samples_at_2_hz(text, samples):
    assert units.parse_period(text).to_samples(2.0) == pytest.approx(samples)


@pytest.mark.parametrize(
    ("text", "hertz"), [("200", 200), ("2 kHz", 2000), ("1/min", 1 / 60), ("1/5s", 0.2)]
)
def test_sample_rate_converts_to_hertz(text, hertz):
    assert units.parse_rate_hz(text) == pytest.approx(hertz)


@pytest.mark.parametrize(
    "text", ["", "0/day", "1/0 days", "-1/day", "1/m", "1/1e999 samples", "nan"]
)
def test_invalid_rate_raises_input_error(text):
    for parse in (units.parse_period, units.parse_rate_hz):
        with pytest.raises(InputError):
            parse(text)
