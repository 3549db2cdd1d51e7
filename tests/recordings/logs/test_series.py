"""Files with several series: detection, selection and joins."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from motewatch.common.errors import InputError
from motewatch.recordings.logs import ColumnNotFoundError, read_series

START = datetime(2026, 3, 1, 12)
RANDOM = np.random.default_rng(0)
TEMP, RH = RANDOM.normal(4, 0.2, 40).round(1), RANDOM.normal(55, 1, 40).round(1)


def format_time(seconds):
    return f"{START + timedelta(seconds=float(seconds)):%FT%T}.000Z"


def format_blocks(pattern, header="", offset_s=0):
    return header + "".join(
        pattern.format(
            name=name, index=index, value=value, time=format_time(60 * row + index * offset_s)
        )
        for index, (name, values) in enumerate([("temp", TEMP), ("rh", RH)])
        for row, value in enumerate(values)
    )


def format_interleaved(pattern, header="", offset_s=0):
    lines = format_blocks(pattern, offset_s=offset_s).splitlines(keepends=True)
    return header + "".join(a + b for a, b in zip(lines[:40], lines[40:], strict=True))


INFLUX_HEADER = (
    "#group,false,false,true,true,false,false,true\n#default,_result,,,,,,\n"
    ",result,table,_start,_stop,_time,_value,_field\n"
)
INFLUX_ROW = f",,{{index}},{format_time(0)},{format_time(9000)},{{time}},{{value}},{{name}}\n"
ENTITIES = format_blocks("{name},{value},{time}\n", "entity_id,state,last_changed\n")
LAYOUTS = {
    "entities": ENTITIES,
    "influx": format_blocks(INFLUX_ROW, INFLUX_HEADER),
    "unknown key name, blocks": format_blocks("{time},{name},{value}\n", "time,was,x\n"),
    "unknown key name, offset": format_interleaved("{time},{name},{value}\n", "time,was,x\n", 7),
    "labelled lines": format_interleaved("{name} {value}\n"),
    "pairs on separate lines": format_interleaved("{name}: {value}\n"),
    "label before a pair": format_interleaved("[{name}] level: {value}\n"),
    "tag before a pair": format_interleaved("I ({index}00) {name}: level={value}\n"),
    "column named unit": format_blocks("{time},{name},{value}\n", "time,unit,x\n"),
    "identifier pair": format_interleaved("id={name} level={value}\n"),
    "JSON field": format_interleaved('{{"time": "{time}", "n": "{name}", "v": {value}}}\n'),
    "JSON keys": format_interleaved('{{"time": "{time}", "{name}": {value}}}\n', offset_s=2),
    "line protocol": "".join(
        f"air,field={name} level={values[row]} {1_772_366_400 + 60 * row}000000000\n"
        for row in range(40)
        for name, values in (("temp", TEMP), ("rh", RH))
    ),
    "JSON lines with commas": format_blocks('{{"time": "{time}", "n": "{name}", "v": {value}}},\n'),
    "MQTT topic": format_interleaved('{name} {{"time": "{time}", "level": {value}}}\n'),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_series_are_listed_and_joined_but_never_pooled(read_content, tmp_path, layout):
    with pytest.raises(InputError, match=r"'temp'.*'rh'"):
        read_content(LAYOUTS[layout])
    temp_log, rh_log = read_series(tmp_path / "log.csv")
    assert (temp_log.names, rh_log.names) == (("temp",), ("rh",))
    assert_array_equal(rh_log.values[:, 0], RH)
    joined = read_content(LAYOUTS[layout], "rh", "temp")
    assert joined.names == ("rh", "temp")
    assert_array_equal(joined.values, np.column_stack([RH, TEMP]))


@pytest.mark.parametrize("where", ["_field=temp", {"_field": "TEMP"}, ["table=0.0"]])
def test_where_selects_one_series(read_content, where):
    log = read_content(LAYOUTS["influx"], "_value", where=where)
    assert_array_equal(log.values[:, 0], TEMP)
    assert (log.rate_hz, log.rate_source) == (1 / 60, "from _time")


def test_where_with_two_values_joins_both_series(read_content):
    log = read_content(ENTITIES, where=["entity_id=temp", "entity_id=rh"])
    assert_array_equal(log.values, np.column_stack([TEMP, RH]))


@pytest.mark.parametrize("where", ["entity_id=other", "entity_id", "other=temp"])
def test_invalid_where_raises_input_error(read_content, where):
    with pytest.raises(InputError):
        read_content(ENTITIES, where=where)


def test_unknown_series_raises_column_not_found_error(read_content):
    with pytest.raises(ColumnNotFoundError, match="'temp', 'rh'") as error:
        read_content(ENTITIES, "pressure")
    assert error.value.available == ("entity_id", "state", "last_changed")


def test_numeric_identifier_with_several_value_columns(read_content):
    text = format_interleaved("{time},{index},{value},7.5\n", "time,node_id,x,y\n")
    assert_array_equal(read_content(text, "x", where="node_id=1").values[:, 0], RH)
    assert_array_equal(read_content(text, "1.x", "0.x").values, np.column_stack([RH, TEMP]))


def test_ip_address_identifies_series(read_content):
    text = format_interleaved("{time},192.168.1.{index},{value}\n", "time,from,x\n")
    assert_array_equal(read_content(text, "192.168.1.1").values[:, 0], RH)


@pytest.mark.parametrize(
    "line",
    [
        "Accel X: 0.5, Y: {0}, Z: 9.8 m/s^2\nGyro X: 0.1, Y: {1}, Z: 0.2 rad/s\nTemp: 25 degC\n\n",
        "Accel: x=0.5 y={0} Gyro: x=0.1 y={1}\n",
        "Accel: X:0.5 Y:{0} Gyro: X:0.1 Y:{1}\n",
    ],
)
def test_pairs_of_the_same_name_are_told_apart_by_their_group(read_content, line):
    log = read_content("".join(map(line.format, TEMP, RH, strict=True)), "accel y", "gyro y")
    assert_array_equal(log.values, np.column_stack([TEMP, RH]))


def test_attribute_that_is_empty_in_a_failed_read_does_not_split_a_series(read_content):
    text = format_interleaved("{time},{name},{value},room {index}\n", "time,sensor,value,name\n")
    text = text.replace(f"{format_time(60)},rh,{RH[1]},room 1", f"{format_time(60)},rh,unknown,")
    assert_array_equal(read_content(text, "rh").values[:3, 0], [RH[0], np.nan, RH[2]])


def test_series_have_their_own_units(read_content):
    text = format_interleaved("{time},{name},{value},unit_{name}\n", "time,sensor,value,unit\n")
    log = read_content(text.replace("unit_temp", "°C").replace("unit_rh", "%"), "temp", "rh")
    assert (log.units, log.unit) == (("°C", "%"), None)


def test_state_column_is_not_a_series_key(read_content):
    states = RANDOM.choice(["N", "E", "S", "W"], 40)
    rows = [
        f"{format_time(60 * i)},{TEMP[i]},{states[i]},{'on' if i < 9 else 'off'}\n"
        for i in range(40)
    ]
    assert_array_equal(read_content("time,x,wind,fan\n" + "".join(rows)).values[:, 0], TEMP)


def test_series_detection_can_be_disabled(read_content):
    assert len(read_content(ENTITIES, series_column="none").values) == 80


def test_join_marks_lost_rows_and_holds_a_slower_series(read_content):
    rows = [(10 * i, "a", i) for i in range(30)]
    rows += [(10 * i + 1, "b", 100 + i) for i in range(30) if i != 5]
    rows += [(30 * i, "c", 200 + i) for i in range(10)]
    text = "time_s,sensor,value\n" + "".join(f"{t},{n},{v}\n" for t, n, v in sorted(rows))
    index = np.arange(30)
    expected = np.column_stack([index, np.where(index == 5, np.nan, 100 + index), 200 + index // 3])
    assert_array_equal(read_content(text, "a", "b", "c").values, expected)


def test_series_that_do_not_overlap_raise_input_error(read_content):
    text = format_blocks("{name},{value},{time}\n", "entity_id,state,time\n", offset_s=86_400)
    with pytest.raises(InputError, match="do not overlap"):
        read_content(text, "temp", "rh")


def test_event_rows_are_not_failed_reads(read_content):
    header = '"#","Date Time, GMT+01:00","Temp, °C (LGR S/N: 1, SEN S/N: 1)","Host (LGR S/N: 1)"\n'
    rows = [(3600 * i, value, "") for i, value in enumerate(TEMP)]
    rows[7] = (3600 * 7, "", "Bad sensor")
    rows += [(3600 * 19 + 200, "", "Logged"), (3600 * 39 + 100, "", "Logged")]
    text = header + "".join(
        f"{index},{START + timedelta(seconds=s):%m/%d/%y %I:%M:%S %p},{v},{note}\n"
        for index, (s, v, note) in enumerate(sorted(rows), 1)
    )
    log = read_content(text, "temp")
    assert_array_equal(log.values[:, 0], np.where(np.arange(40) == 7, np.nan, TEMP))
    assert (log.names, log.unit, log.skipped_counts) == (("Temp",), "°C", {"event": 2})
    assert (log.rate_hz, log.duration_s) == (1 / 3600, 39 * 3600)


@pytest.mark.parametrize("state", ["unavailable", "unknown"])
def test_unavailable_state_is_missing(read_content, state):
    text = ENTITIES.replace(
        f"temp,{TEMP[20]},{format_time(1200)}", f"temp,{state},{format_time(1200)}"
    )
    log = read_content(text, where="entity_id=temp")
    assert (np.flatnonzero(np.isnan(log.values)).tolist(), log.skipped_counts) == ([20], {})


@pytest.mark.parametrize("first_name", ['"Pump"', '"pump "', "null"])
def test_one_irregular_device_name_does_not_split_a_series(read_content, first_name):
    names = [first_name, *['"pump"'] * 39]
    lines = [f'{{"device": {name}, "x": {x}}}\n' for name, x in zip(names, TEMP, strict=True)]
    assert_array_equal(read_content("".join(lines)).values[:, 0], TEMP)


@pytest.mark.parametrize("state_count", [10, 5000])
def test_series_of_text_states_above_numeric_series(read_content, state_count):
    header, rows = ENTITIES.split("\n", 1)
    states = "".join(f"switch,on,{format_time(i)}\n" for i in range(state_count))
    assert_array_equal(read_content(f"{header}\n{states}{rows}", "rh").values[:, 0], RH)


def test_numeric_keys_in_blocks_that_overlap_in_time_are_not_pooled(read_content):
    rows = "".join(
        f"{format_time(60 * row)},{bay},{bay + row % 7 / 10}\n"
        for bay in (1, 2, 3)
        for row in range(300)
    )
    with pytest.raises(InputError, match="3 series"):
        read_content("time,bay,temp\n" + rows, "temp")
    assert len(read_content("time,bay,temp\n" + rows, "temp", where=("bay=2",)).values) == 300
    assert len(read_content("time,boot,temp\n" + rows, "temp").values) == 900


@pytest.mark.parametrize(
    "format_row",
    [
        lambda row: f"{format_time(60 * row)},{row // 300}",  # a setting changes
        lambda row: (
            f"{format_time(60 * row - 3600 * (row >= 300))},{row // 300}"
        ),  # summer time ends
        lambda row: f"{row % 300},{row // 300}",  # a counter restarts
    ],
)
def test_numeric_state_in_blocks_is_not_a_series_key(read_content, format_row):
    rows = "".join(f"{format_row(row)},{row % 7}.5\n" for row in range(600))
    assert len(read_content("time,mode,temp\n" + rows, "temp").values) == 600
