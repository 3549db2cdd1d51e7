"""Units in headers and cells."""

import pytest

from motewatch.common.errors import InputError


@pytest.mark.parametrize(
    "header", ["Temp (°C)", "Temp [°C]", '"Temp, °C"', "Temp °C", "Temp/°C", "Temp in °C"]
)
def test_unit_is_not_part_of_the_name(read_content, header):
    log = read_content(f"n,{header}\n0,1.5\n1,2.5\n2,1.5\n", "temp")
    assert (log.names, log.units) == (("Temp",), ("°C",))


def test_value_repeated_in_a_second_unit(read_content):
    line = "12:00:0{0}.000 -> Humidity: 5{0}.9%  Temperature: 3.{0}°C 38.8°F"
    line += " Feels like: 2.8°C 36.8°F\n"
    log = read_content("".join(map(line.format, range(4))), "temperature", "feels like")
    assert log.values.tolist() == [[3.0, 2.8], [3.1, 2.8], [3.2, 2.8], [3.3, 2.8]]
    assert log.unit == "°C"


@pytest.mark.parametrize("line", ["{i},{cell}", "{cell}", "supply: {cell}", '{{"u": "{cell}"}}'])
@pytest.mark.parametrize(
    ("cells", "unit", "expected"),
    [
        (("998 mV", "1.002 V"), "V", [0.998, 1.002]),
        (("68.9 °F", "21.5 °C"), "°C", [20.5, 21.5]),
        (("1.2 MW", "900 W"), "W", [1.2e6, 900]),
        (("9.5 m/s^2", "9.75 m/s^2"), "m/s^2", [9.5, 9.75]),
    ],
)
def test_mixed_units_are_converted(read_content, line, cells, unit, expected):
    log = read_content("".join(line.format(i=i, cell=cells[i % 2]) + "\n" for i in range(8)))
    assert (log.unit, log.values[:, 0].tolist()) == (unit, pytest.approx(4 * expected))


def test_incompatible_units_raise_input_error_with_both(read_content):
    with pytest.raises(InputError, match=r"mA .* V"):
        read_content("n,supply\n0,1.5 V\n1,20 mA\n2,1.5 V\n")


def test_unit_column_belongs_to_the_column_that_it_names(read_content):
    text = "Temperature,Humidity,TempUnit\n21.5,40.5,C\n22.5,41.5,C\n"
    assert read_content(text, "temperature", "humidity").units == ("C", None)


def test_convert_units(read_content):
    log = read_content("a (mV),b\n1500.5,3\n500.5,4\n", "a", "b")
    converted = log.convert_units(["V", "g"])
    assert (converted.units, converted.values[0].tolist()) == (("V", None), [1.5005, 3])
    with pytest.raises(InputError):
        log.convert_units(["°C", None])


def test_one_cell_in_another_unit_does_not_set_the_unit_of_the_column(read_content):
    rows = "21.0\n21.5\n" * 10
    with pytest.raises(InputError, match="°F, and values with no unit"):
        read_content(f"temp\n{rows}70 °F\n{rows}")
    assert read_content(f"temp (°C)\n{rows}68 °F\n{rows}").values[20, 0] == pytest.approx(20)
    assert read_content(f"temp\n21.2 °C\n{rows}").unit == "°C"


def test_comma_separated_columns_get_advice(read_content):
    with pytest.raises(InputError, match="repeat --column"):
        read_content("x,y\n" + "1.5,2.5\n" * 10, "x,y")


def test_row_time_is_described_to_a_microsecond(read_content):
    log = read_content("time_s,x\n" + "".join(f"{row / 48_000},{row % 7}\n" for row in range(30)))
    assert log.describe_row(1) == "time_s 2.1e-05 (line 3)"
