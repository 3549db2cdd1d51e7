from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_array_equal

from motewatch.common.errors import InputError
from motewatch.recordings.logs import rows

HEAD = "ms,temp,rh\n0,21.5,40\n500,22.5,41\n1000,20.5,42\n"


@pytest.mark.parametrize("cell", ["", "nan", "N/A", "inf", "-", "None", "#DIV/0!", "ERR", "2.1.5"])
def test_missing_sample_is_nan_and_keeps_its_row(read_content, cell):
    log = read_content(f"{HEAD}1500,{cell},43\n2000,23.5,44\n", "temp")
    assert_array_equal(log.values[:, 0], [21.5, 22.5, 20.5, nan, 23.5])
    assert log.left_out == "missing readings: 1, from ms 1500 (line 5)"


def test_missing_option_maps_sentinel_to_nan(read_content):
    assert_array_equal(read_content("3\n-127\n4\n", missing=(-127,)).values[:, 0], [3, nan, 4])


def test_skipped_lines_are_counted_by_reason(read_content):
    log = read_content(
        f'{HEAD}\n,,\nretry "a,3,4\nms,temp,rh\n1500,2\n15,2,0,21.5,40\n0,23.5,40\n', "temp"
    )
    assert log.values[:, 0].tolist() == [21.5, 22.5, 20.5, 23.5]
    assert log.skipped_counts == {"blank": 2, "text": 2, "cut short": 1, "too many fields": 1}
    assert log.describe_row(3) == "ms 0 (line 11)"


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("n,v\n0,21.5\n1,23.5\n2,2", 23.5),
        ("n,v\n0,21.5\n1,23.5\n2,22", 22),
        ("n,v\n0,21.5\n1,23.5\n2,2\n", 2),
        ("n,v\n0,21.5,\n1,23.5,\n2,22", 23.5),
        ("n,v,w\n0,21.5,4\n1,23.5,4\n2,2,\n", 23.5),
        ("n,v,w\n0,21.5,4\n1,23.5,4\n2,2,4", 2),
        ("v:21.5\nv:23.5\nv:2", 23.5),
    ],
)
def test_last_row_is_skipped_only_if_truncated(read_content, text, last):
    assert read_content(text, "v").values[-1, 0] == last


@pytest.mark.parametrize(
    "cells",
    [("1,013.25", "999.5"), ("1.013,25", "999,5"), ("1 013,25", "999,5"), ("1'013.25", "999.5")],
)
def test_thousands(read_content, cells):
    assert read_content("n\tp\n0\t{}\n1\t{}\n".format(*cells), "p").values[:, 0].tolist() == [
        1013.25,
        999.5,
    ]


def test_comma_before_three_digits_requires_decimal_option(read_content):
    text = "n\tp\n0\t1,013\n1\t1,014\n"
    with pytest.raises(InputError, match="line 2 has 1,013"):
        read_content(text, "p")
    assert read_content(text, "p", decimal=",").values[0, 0] == 1.013
    assert read_content(text, "p", decimal=".").values[0, 0] == 1013
    assert read_content(text.replace("\t", ";"), "p").values[0, 0] == 1.013


@pytest.mark.parametrize("integer_row_count", [3, 20_000])
def test_decimal_comma_is_detected_in_any_row(read_content, integer_row_count):
    log = read_content(
        "a;v\n" + "x;0\n" * integer_row_count + "x;1,5\n" + "x;0\n" * integer_row_count, "v"
    )
    assert log.values.sum() == 1.5


@pytest.mark.parametrize(("cell", "message"), [("2,5", "--decimal"), ("(2.5)", "negative")])
def test_mixed_number_formats_raise_input_error(read_content, cell, message):
    with pytest.raises(InputError, match=message):
        read_content(f"n;v\n0;1.5\n1;{cell}\n2;3.5\n", "v")


@pytest.mark.parametrize("cell", ["(2.5)", "2.5-"])
def test_column_of_accounting_negatives_is_not_ignored(read_content, cell):
    with pytest.raises(InputError, match="among 1 'temp', 2 'rh'"):
        read_content("temp,rh\n" + f"{cell},40.5\n" * 5)


def test_rows_without_time_are_kept_unless_only_the_last_lack_it(read_content):
    assert len(read_content("time,v\n10:00:00,1.5\n,2.5\n10:00:02,3.5\n,4.5\n").values) == 4


def test_labels(read_content):
    cells = ["0", "1.0", "FALSE", "true", "", "Normal", "jam", "JAM"]
    log = read_content("v,state\n" + "".join(f"1.5,{cell}\n" for cell in cells), label="State")
    assert log.names == ("v",)
    assert log.labels.names == ("0", "1", "Normal", "jam")
    assert np.flatnonzero(log.labels.normal).tolist() == [0, 2, 5]
    assert np.flatnonzero(log.labels.fault).tolist() == [1, 3, 6, 7]


def test_labels_without_normal_class_raise_input_error(read_content):
    labels = read_content("v,state\n1.5,idle\n2.5,busy\n", label="state").labels
    with pytest.raises(InputError, match="'idle', 'busy'"):
        _ = labels.normal


CELLS = st.sampled_from(
    ["1", "2.5", " 3 ", "", "nan", "x", '"4"', '"a,5"', "#6", "7 C", '"', "1e999"]
)
REUSE_FIXTURE = settings(
    max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@REUSE_FIXTURE
@given(st.lists(st.lists(CELLS, max_size=5).map(",".join), max_size=30), st.sampled_from("123"))
def test_fast_path_equals_validating_path(read_content, irregular_lines, column):
    valid_rows = "".join(f"{i},{i % 7}.5,4\n" for i in range(210))
    text = "ms,a,b\n" + valid_rows + "\n".join(irregular_lines) + "\n" + valid_rows
    validated = read_content(text, column)
    with patch.object(rows, "_SMALL_BYTES", 0):
        fast = read_content(text, column)
    assert_array_equal(fast.values, validated.values)
    assert fast.skipped_counts == validated.skipped_counts
    assert len(fast.values) + sum(fast.skipped_counts.values()) == text.count("\n") - 1


@settings(REUSE_FIXTURE, max_examples=200)
@given(
    st.lists(st.sampled_from([*'01,;.:"\t\n\n -#([)=té', "10:00:01", "2027-01-04", "1e9", " -> "]))
)
def test_arbitrary_text_is_parsed_or_raises_input_error(read_content, tokens):
    try:
        log = read_content("".join(tokens) * 3, 1)
    except InputError as error:
        assert "log.csv: " in str(error)
    else:
        assert np.isfinite(log.values).any()


@pytest.mark.parametrize(
    ("first_line", "is_kept"), [("3", False), ("12.8", False), ("1014.9", True), ("1012", True)]
)
def test_first_line_is_skipped_only_if_truncated(read_content, first_line, is_kept):
    log = read_content(first_line + "\n" + "1012.8\n1013.1\n" * 20)
    assert (len(log.values), log.skipped_counts) == (
        (41, {}) if is_kept else (40, {"cut short": 1})
    )


def test_truncated_first_row_is_not_a_header(read_content):
    log = read_content("0:00,9.5\n" + "".join(f"2027-01-04 10:00:0{i},1.5\n" for i in range(1, 9)))
    assert (log.names, len(log.values), log.has_column_names) == (("column 2",), 8, False)


@pytest.mark.parametrize("row_count", [10, 10_000])
@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("rh,temp (C)", "55.5,23.5", 23.5),
        ("rh,co2,temp (C)", "55.5,400,23.5", 23.5),
        ("temp (F),rh", "74.3,55.5", 23.5),
        ("rh,co2", "55.5,400", nan),
    ],
)
def test_changed_header_remaps_columns(read_content, row_count, header, row, expected):
    first = "temp (C),rh\n" + "21.5,54.5\n" * row_count
    log = read_content(first + f"{header}\n" + f"{row}\n" * 5 + first, "temp")
    expected_values = [21.5] * row_count + [expected] * 5 + [21.5] * row_count
    np.testing.assert_allclose(log.values[:, 0], expected_values)
    assert log.describe_row(row_count) == f"line {row_count + 3}"
