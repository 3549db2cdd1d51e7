"""The same readings, saved in many ways."""

import pytest

from motewatch.common.errors import InputError

EXPECTED_VALUES = [21.5, 19.75, 22.0, -1.25, 23.5, 22.0]


def format_rows(pattern, head="", tail="", comma=False):
    cells = [str(value).replace(".", "," if comma else ".") for value in EXPECTED_VALUES]
    return head + "".join(pattern.format(v=v, i=i, ms=500 * i) for i, v in enumerate(cells)) + tail


# Each is the file, the column to ask for if there is a choice, and its rate.
LAYOUTS = {
    "bare": (format_rows("{v}\n"), None, None),
    "named": (format_rows("{v}\n", "room temperature\n"), "Room Temperature", None),
    "old Mac line ends": (format_rows("{i},{v}\r", "time_s,temp\r"), None, 1),
    "no last line end": (format_rows("{i},{v}\n", "seconds,temp\n").rstrip(), None, 1),
    "padded": (format_rows(" {ms} ,  {v} \r\n", " millis , temp \r\n"), "TEMP", 2),
    "all quoted": (format_rows('"{i}","{v}"\n', '"Time (s)","temp"\n'), None, 1),
    "quoted decimal commas": (format_rows('{i},"{v}"\n', "sec,temp\n", comma=True), None, 1),
    "quoted note": (format_rows('{i},"on, 7, idle",{v}\n', "time_s,note,temp\n"), None, 1),
    "semicolons": (format_rows("{i};{v}\n", "\ufeffsep=;\nZeit [s];T [°C]\n", ";\n", True), "t", 1),
    "tabs and decimal commas": (format_rows("{i},0\t{v}\n", "t (s)\ttemp\n", comma=True), None, 1),
    "spaces and decimal commas": (format_rows("{i},5 {v}\n", comma=True), 2, None),
    "bars": (format_rows("{i}|{v}\n", "n|temp\n"), None, None),
    "aligned": (format_rows("  {i}    {v:>8}\n", "Time (s)   Temp (C)\n"), "temp", 1),
    "comma and tab": (format_rows("{i},\t{v}\n"), None, None),
    "savetxt": (format_rows("{i}.0e+00 {v}e+00\n", "# time_s temp\n"), "temp", 1),
    "pandas": (format_rows("{i},{v}\n", ",temp\n"), None, None),
    "pandas without names": (format_rows("{i},{v}\n", ",0\n"), None, None),
    "exponent in unit": (format_rows("{i},{v} m/s^2\n", "n,a\n"), None, None),
    "long name": (format_rows("Temperature for the first probe is: {v}\n"), None, None),
    "R": (format_rows('"{i}",7,{v}\n', '"rh","temp"\n'), "temp", None),
    "names split by spaces": (format_rows("{i}\t7\t{v}\n", "Reading# Mote temp\n"), "temp", None),
    "title and units": (
        format_rows("{ms},{v}\n", "Rig 2, run 7\n\nTime,Temp\nms,°C\n\n"),
        "temp",
        2,
    ),
    "dashes for units": (format_rows("{i},{v}\n", "n,temp\n,-\n"), None, None),
    "details above": (
        format_rows("{i},{v}\n", "Device,X1\nInterval,5\nrate: 3\n\nn,temp\n"),
        None,
        None,
    ),
    "details like rows": (format_rows("a,{v}\n", "Interval,5\nid,temp\n"), "temp", None),
    "groups above names": (format_rows("{i},{v},4\n", "Run,Air,\nn,temp,rh\n"), "temp", None),
    "long banner": (format_rows("{v}\n", "loading module\n" * 120), None, None),
    "longer banner": (format_rows("{v}\n", "loading module\n" * 900), None, None),
    "optional note": (
        format_rows("{i},{v}\n", "n,temp,note\n").replace("23.5", "23.5,door"),
        None,
        None,
    ),
    "units in cells": (format_rows("{i},{v} °C\n", "n,temp\n"), None, None),
    "a sentence": (format_rows("Temperature is {v} C\n"), None, None),
    "minus signs": (format_rows("{v}\n").replace("-", "\u2212"), None, None),
    "tuples": (
        format_rows("({ms}, {v})\n", ">>> run()\n", '  File "<stdin>", line 6\n'),
        None,
        None,
    ),
    "lists": (format_rows("[4, {v}, 7]\n"), 2, None),
    "plotter": (format_rows("temp:{v},rh:40\n"), "temp", None),
    "pairs with units": (format_rows("Humidity: 40.0 %  Air temp: {v} °C\n"), "air temp", None),
    "pairs on two lines": (
        format_rows("Inside temp = 5\nOutside temp = {v}\n"),
        "outside temp",
        None,
    ),
    "JSON lines": (format_rows('{{"time": "2027-01-04T10:00:0{i}Z", "temp": {v}}}\n'), None, 1),
    "dicts": (format_rows("{{'ticks_ms': {ms}, 'temp': {v}}}\n"), None, 2),
    "monitor": (format_rows("10:00:0{i}.120 -> {v}\n", tail="10:00:07.000 -> done\n"), None, 1),
    "terminal": (format_rows("[2027-01-04 10:00:0{i}] 4,{v}\n"), 3, 1),
    "logging module": (format_rows("2027-01-04 10:00:0{i},120 - INFO - temp={v}\n"), "temp", 1),
    "syslog": (format_rows("Jan 14 10:00:0{i} pi probe[412]: temp={v}\n"), None, 1),
    "ESP-IDF": (format_rows("I ({ms}) probe: temp={v} rh=40\n"), "temp", None),
    "Tasmota": (format_rows('10:00:0{i}.120 MQT: tele/SENSOR = {{"temp": {v}}}\n'), None, 1),
    "unpadded clock": (format_rows("2027/1/4 9:5:{i},{v}\n", "when,temp\n"), None, 1),
    "narrow space": (format_rows("1/4/2027 10:00:0{i}\u202fPM,{v}\n", "when,temp\n"), None, 1),
    "underlined names": (format_rows("| {i} | {v} |\n", "| n | temp |\n|---|---|\n"), "temp", None),
    "unlabelled total": (format_rows("10:00:0{i},{v}\n", "time,temp\n", ",107.5\n"), None, 1),
    "JSON below a comment": (
        format_rows('\n{{"ms": {ms},\n"temp": {v}}},', "// export\n[")[:-1] + "]\n```\n",
        None,
        2,
    ),
    "date and time apart": (
        format_rows("4/1/2027,10:00:0{i} PM,{v}\n", "Date,Time,temp\n"),
        None,
        1,
    ),
    "one name over both": (format_rows("2027-01-04 10:00:0{i} {v}\n", "when temp\n"), "temp", 1),
    "month names": (format_rows("Mon Jan  4 10:00:0{i} 2027,{v}\n"), None, 1),
    "Unix time": (format_rows("179905680{i},c4:5b,{v}\n"), None, 1),
    "comments": (format_rows("{i},{v}\n# 9,99\n", "n,temp\n"), None, None),
    "zeroed tail": (format_rows("{v}\n", tail="\0" * 200_000), None, None),
}


@pytest.mark.parametrize("shape", LAYOUTS)
def test_all_layouts_give_equal_values(read_content, shape):
    text, column, rate_hz = LAYOUTS[shape]
    log = read_content(text, *([column] if column else []))
    assert log.values[:, 0].tolist() == EXPECTED_VALUES
    assert log.rate_hz == rate_hz


def test_boot_noise_is_skipped(read_content):
    log = read_content(b"\xff\xe4\x00l`\x83\n" + format_rows("{i},{v}\n", "n,temp\n").encode())
    assert log.values[:, 0].tolist() == EXPECTED_VALUES
    assert log.skipped_counts == {"text": 1}


@pytest.mark.parametrize("cell", ["about 0", "#DIV/0!"])
def test_invalid_cell_does_not_make_first_row_a_header(read_content, cell):
    log = read_content(
        format_rows("{i},{v}\n", "n,temp\n").replace("0,21.5", f"{cell},21.5"), "temp"
    )
    assert log.values[-5:, 0].tolist() == EXPECTED_VALUES[1:]
    assert len(log.values) + sum(log.skipped_counts.values()) == len(EXPECTED_VALUES)


def test_number_in_title_is_not_a_sample(read_content):
    with pytest.raises(InputError, match="no rows of numbers"):
        read_content("Bench logger, run 7\n\nTime,Temp\n(s),(C)\n")


def test_non_utf8_text_requires_encoding_option(read_content):
    content = format_rows("{v}\n").encode("utf-16")
    with pytest.raises(InputError, match="--encoding"):
        read_content(content)
    assert read_content(content, encoding="utf-16").values[:, 0].tolist() == EXPECTED_VALUES


@pytest.mark.parametrize("text", ["temp\n21,5\n19,75\n22,0\n", "21,5\n22\n19,75\n21,5\n"])
def test_ambiguous_comma_requires_decimal_option(read_content, text):
    with pytest.raises(InputError, match="21,5 is one number, give --decimal comma"):
        read_content(text)
    assert read_content(text, decimal=",").values[0].tolist() == [21.5]
    assert read_content(text, 2, decimal=".").values[0].tolist() == [5]


def test_misaligned_header_is_ignored(read_content):
    with pytest.raises(InputError, match="line 1 has 2 names, but rows have 3 fields"):
        read_content(format_rows("{i},{v}\n", "t,temp\n", comma=True), "temp")


def test_ambiguous_selection_lists_candidate_columns(read_content):
    with pytest.raises(InputError, match=r"among 2 'temp', 3 'rh'$"):
        read_content(format_rows("{ms},{v},40\n", "ms,temp,rh\n"))


def test_single_letter_name_does_not_imply_time_column(read_content):
    with pytest.raises(InputError, match="among 1 't', 2 'h'"):
        read_content(format_rows("{v},40\n", "t,h\n"))


def test_duplicate_column_name_raises_input_error(read_content):
    with pytest.raises(InputError, match="several columns"):
        read_content(format_rows("{v},4\n", "Temp (C),Temp (F)\n"), "temp")


def test_generated_column_name_selects_same_column(read_content):
    text = format_rows("4,{v}\n")
    assert (
        read_content(text, *read_content(text, "2").names).values[:, 0].tolist() == EXPECTED_VALUES
    )


@pytest.mark.parametrize(
    "pattern",
    [
        "accel: {},{},{}",
        "accel: {}.0, {}.0, {}.0",
        "Accel (mg): ({}, {}, {})",
        "10:00:00.120 -> accel=[{}, {}, {}]",
    ],
)
def test_labelled_vector_has_one_column_per_element(read_content, pattern):
    rows = [[20 + index % 7, 44 - index % 5, 981] for index in range(40)]
    text = "".join(pattern.format(*row) + "\n" for row in rows)
    columns = (2, 3, 4) if "->" in pattern else (1, 2, 3)
    assert read_content(text, *columns).values.tolist() == rows


def test_vectors_with_different_labels_are_separate_series(read_content):
    text = "".join(f"accel: ({i}, 2, 981)\ngyro: (0.5, -{i}, 7)\n" for i in range(40))
    assert read_content(text, 3, 4, where=("1=gyro",)).values[5].tolist() == [-5, 7]
    with pytest.raises(InputError, match="'accel', 'gyro'"):
        read_content(text, 3)


@pytest.mark.parametrize(("cell", "expected"), [("21,5", 21.5), ("-0,25", -0.25)])
def test_pair_with_decimal_comma_is_not_a_vector(read_content, cell, expected):
    assert read_content(f"temp: {cell}\n" * 40).values.tolist() == [[expected]] * 40
