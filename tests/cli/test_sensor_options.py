from argparse import ArgumentParser

import pytest

from motewatch.cli.sensor_options import add_sensor_options


def parse_pins(text):
    parser = ArgumentParser()
    add_sensor_options(parser, required=True)
    return parser.parse_args(["--pin", text]).pin


def test_pins_may_have_the_prefix_of_a_pinout():
    assert parse_pins("GP26,gpio27,IO34,4") == [26, 27, 34, 4]


def test_analog_pin_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        parse_pins("A0")
    assert "expected integers" in capsys.readouterr().err
