import csv

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from motewatch.common.errors import InputError
from motewatch.recordings.logs import limits, read_log

RECORDED = '# motewatch {"rate_hz": 3, "pin": 26, "unit": "g"}\ntime_s,value1,value2\n'


def test_record_output_keeps_setup(read_content):
    log = read_content(RECORDED + "0,1,2\n0.3,,\n0.7,3,4\n")
    assert_array_equal(log.values, [[1, 2], [np.nan, np.nan], [3, 4]])
    assert (log.rate_hz, log.unit, log.setup["pin"], log.skipped_counts) == (3, "g", 26, {})


@pytest.mark.parametrize("separator", [",", ";"])
def test_record_output_saved_by_spreadsheet(tmp_path, separator):
    path = tmp_path / "log.csv"
    rows = list(csv.reader((RECORDED + "0,1,2\n1,3,4\n").splitlines()))
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    assert read_log(path, ["value2"]).values[:, 0].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("time,temp\n", "no rows of numbers"),
        (RECORDED, "no rows of numbers"),
        ('# motewatch {"rate_hz": \ntime_s,value\n0,1\n', "set-up, is damaged"),
        ('# motewatch {"rate_hz": "x"}\ntime_s,value\n0,1\n', "rate_hz must be"),
        ("Time (s)\n0\n1\n2\n", "no column looks like readings"),
        ("1," * 60_000, "line 1 is longer than"),
        ("1," * 5000, "the limit is 4,096"),
        (np.random.default_rng(0).bytes(50_000), "not UTF-8 text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_log_raises_input_error(read_content, text, message):
    with pytest.raises(InputError, match=message):
        read_content(text)


def test_oversized_file_raises_input_error(read_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="4 rows, and the limit is 3"):
        read_content("1\n2\n3\n4\n")
    monkeypatch.setattr(limits, "MAX_BYTES", 3)
    with pytest.raises(InputError, match="larger than the limit"):
        read_content("1\n2\n")


def test_unreadable_path_raises_input_error(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(InputError, match=path.name):
            read_log(path)


def test_arrays(tmp_path):
    path = tmp_path / "log.npy"
    np.save(path, np.array([3, 1, 2], ">i2"))
    assert read_log(path).values.tolist() == [[3], [1], [2]]
    np.save(path, np.array([[5, np.inf], [4, 7]]))
    assert_array_equal(read_log(path, [2, 1]).values, [[np.nan, 5], [7, 4]])
    np.save(path, np.array([(0, 4), (500, 2), (1000, 3)], [("ms", "u4"), ("temp", "f4")]))
    log = read_log(path)
    assert (log.names, log.rate_hz) == (("temp",), 2)


@pytest.mark.parametrize(
    "array",
    [np.array([{}]), np.zeros((2, 2, 2, 2)), np.zeros((3, 9000)), np.array([1j]), np.zeros(0)],
)
def test_invalid_array_raises_input_error(tmp_path, array):
    np.save(tmp_path / "log.npy", array)
    with pytest.raises(InputError):
        read_log(tmp_path / "log.npy")


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("bare.txt", 1),
        ("semicolons.csv", "Temperatur (°C)"),
        ("title_and_units.csv", "temp"),
        ("scientific.tsv", 2),
        ("serial_monitor.txt", "temp"),
        ("printed_tuples.txt", 2),
        ("sd_card.csv", "temp"),
        ("gaps.csv", "temp"),
    ],
)
def test_sample_logs(shared, name, column):
    values = read_log(shared / "logs" / name, [column]).values
    assert values[~np.isnan(values)].tolist() == [21.5, 21.75, 22, 21.25, 23.5, 22]


@pytest.mark.parametrize(
    ("pattern", "column", "loadtxt_arguments", "rate_hz"),
    [
        ("ble/2020/far/*", 4, (3, ",", 0), 2.2),
        ("ble/survey_2020.csv", "sensor20", (3, ",", 1), None),
        ("fan/medium*", 3, (2, ",", 0), None),
        ("nab/*.csv", "value", (1, ",", 1), 1 / 300),
        ("occupancy/*", "light", (4, ",", 1), 1 / 60),
        ("telosb/*.txt", "humidity", (2, "\t", 1), None),
    ],
)
def test_public_recordings(shared, pattern, column, loadtxt_arguments, rate_hz):
    index, separator, header = loadtxt_arguments
    paths = list((shared / "data").glob(pattern))
    assert paths
    for path in paths:
        log = read_log(path, [column])
        expected = np.loadtxt(path, usecols=index, delimiter=separator, skiprows=header)
        assert_array_equal(log.values[:, 0], expected)
        assert log.rate_hz == (rate_hz and pytest.approx(rate_hz, rel=0.05))
