"""Every supported layout reads back the table that was written, within the stated limits."""

import gzip
import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.io import savemat, wavfile

from motewatch.common.errors import InputError
from motewatch.recordings.logs import (
    LogOptions,
    json_format,
    limits,
    read_log,
    read_logs,
    read_series,
)


def generate_table(seed):
    """Return a random table with a time column, and its sample interval in seconds."""
    random = np.random.default_rng(seed)
    row_count, interval_s = int(random.integers(20, 300)), int(random.choice([1, 20, 3600]))
    columns = {
        "time": [
            datetime(2026, 2, 27) + timedelta(seconds=interval_s * i) for i in range(row_count)
        ]
    }
    for name in random.permutation(["temp", "rh", "flow", "z"])[: random.integers(2, 5)]:
        scale = 10.0 ** random.integers(0, 4)
        values = random.normal(scale * random.normal(), scale, row_count).round(random.integers(3))
        values[1:-1][random.random(row_count - 2) < 0.03] = np.nan
        columns[str(name)] = values
    return pl.DataFrame(columns).fill_nan(None), interval_s


def format_times(table, form="%FT%TZ"):
    return table.with_columns(pl.col("time").dt.to_string(form))


def to_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def to_records(table):
    return format_times(table).to_dicts()


def to_long_format(table):
    return format_times(table).unpivot(index="time", variable_name="field")


def to_pairs(table):
    rows = format_times(table, "%F %T").fill_null(float("nan")).to_dicts()
    return "".join(
        f"[{row.pop('time')}] {' '.join(f'{name}={value}' for name, value in row.items())}\n"
        for row in rows
    )


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index + 1, 1, row)


def to_arrays(table):
    return format_times(table, "%s").cast(pl.Float64).rename({"time": "time_s"})


TEXT_LAYOUTS = {
    "CSV": lambda table: format_times(table).write_csv(),
    "quoted CSV": lambda table: format_times(table).write_csv(quote_style="always"),
    "European CSV": lambda table: format_times(table, "%d.%m.%Y %T").write_csv(
        separator=";", decimal_comma=True, line_terminator="\r\n"
    ),
    "newest first": lambda table: format_times(table.reverse(), "%s").write_csv(separator="\t"),
    "long CSV": lambda table: to_long_format(table).write_csv(),
    "interleaved long CSV": lambda table: to_long_format(table).sort("time", "field").write_csv(),
    "pairs": to_pairs,
    "JSON lines": lambda table: to_json_lines(to_records(table)),
    "long JSON lines": lambda table: to_long_format(table).write_ndjson(),
    "nested JSON lines": lambda table: to_json_lines(
        {"time": row.pop("time"), "Probe-2": row} for row in to_records(table)
    ),
    "JSON batches": lambda table: to_json_lines(
        {"node": "a", "samples": to_records(batch)} for batch in table.iter_slices(7)
    ),
    "JSON array": lambda table: json.dumps(to_records(table)),
    "indented JSON array": lambda table: json.dumps(to_records(table), indent=1),
    "concatenated JSON": lambda table: "".join(json.dumps(r, indent=1) for r in to_records(table)),
    "wrapped JSON": lambda table: json.dumps(
        {"channel": {"time": "2020-01-01", "temp": "a"}, "feeds": to_records(table)}, indent=2
    ),
    "columnar JSON": lambda table: json.dumps(
        {"hourly": format_times(table).to_dict(as_series=False)}
    ),
    "JSON matrix": lambda table: json.dumps(
        {"columns": table.columns, "values": format_times(table).rows()}, indent=2
    ),
    "JSON keyed by time": lambda table: json.dumps(
        {row.pop("time"): row for row in to_records(table)}
    ),
    "JSON array per series": lambda table: json.dumps(
        {name: to_records(table.select("time", value=name)) for name in table.columns[1:]}
    ),
}
FILE_WRITERS = {
    "log.csv.gz": lambda table, path: path.write_bytes(gzip.compress(table.write_csv().encode())),
    "log.parquet": lambda table, path: table.write_parquet(path),
    "log.xlsx": lambda table, path: write_workbook(
        path, {"Notes": [["Rig", 2]], "Data": [["Run 7"], [], table.columns, *table.rows()]}
    ),
    "log.npy": lambda table, path: np.save(path, to_arrays(table).to_numpy(structured=True)),
    "log.mat": lambda table, path: savemat(
        path,
        {"run": {cells.name: cells.to_numpy() for cells in to_arrays(table)}},
        do_compression=True,
    ),
}


@pytest.mark.parametrize("layout", [*TEXT_LAYOUTS, *FILE_WRITERS])
def test_random_table_reads_back_equal(tmp_path, layout):
    path = tmp_path / (layout if layout in FILE_WRITERS else "log.txt")
    for seed in range(6):
        table, interval_s = generate_table(seed)
        if layout in FILE_WRITERS:
            FILE_WRITERS[layout](table, path)
        else:
            path.write_text(TEXT_LAYOUTS[layout](table), newline="")
        log = read_log(path, table.columns[1:])
        assert_array_equal(log.values, table.drop("time").to_numpy(), err_msg=f"seed {seed}")
        assert (log.rate_hz, log.duration_s) == (1 / interval_s, interval_s * (len(table) - 1))
        assert_array_equal(read_log(path, log.names).values, log.values)


@pytest.mark.parametrize(
    "line",
    ["", "booting\n", '{"ms": 1500, "a": {"x": "unavailable"}}\n', '{"ms": 15\n', '{"ms": 1}{"\n'],
)
def test_polars_and_standard_library_agree_on_json_lines(read_content, monkeypatch, line):
    lines = to_json_lines({"ms": 500 * i, "a": {"x": i % 7 + 0.5}} for i in range(700)).splitlines(
        True
    )
    text = "".join([*lines[:602], line, *lines[602:]])
    expected = read_content(text)
    monkeypatch.setattr(json_format, "_SMALL_BYTES", 0)
    log = read_content(text)
    assert_array_equal(log.values, expected.values)
    assert (log.names, log.skipped_counts) == (("a.x",), expected.skipped_counts)
    assert np.isfinite(log.values).sum() == 700


def test_json_matrix_takes_names_and_rate_from_metadata(read_content):
    payload = {"interval_ms": 16, "sensors": [{"name": "x", "units": "g"}, {"name": "y"}]}
    text = json.dumps({"payload": payload | {"values": [[1.5, 2], [3, 4], [5, 6]]}}, indent=2)
    log = read_content(text, "x", "y")
    assert (log.values[0].tolist(), log.units, log.rate_hz) == ([1.5, 2], ("g", None), 62.5)


def test_json_vector_is_channels_and_batch_is_rows(read_content):
    vectors = to_json_lines({"acc": [i, 5, 9]} for i in (1, 3, 2))
    assert read_content(vectors, "acc.1", "acc.3").values.tolist() == [[1, 9], [3, 9], [2, 9]]
    batches = read_content(to_json_lines({"fs": 50, "samples": [i, 5]} for i in (1, 3)))
    assert (batches.values[:, 0].tolist(), batches.rate_hz) == ([1, 5, 3, 5], 50)


def test_ambiguous_last_part_of_dotted_name_raises_input_error(read_content):
    text = to_json_lines({"a": {"temp": i}, "b": {"temp": 9}} for i in (1, 3, 2))
    with pytest.raises(InputError, match=r"'a\.temp', 2 'b\.temp'"):
        read_content(text, "temp")
    assert read_content(text, "b.temp").values[0, 0] == 9


def test_wav(tmp_path):
    samples = np.random.default_rng(0).integers(-30_000, 30_000, (800, 2), np.int16)
    wavfile.write(tmp_path / "tone.wav", 8000, samples)
    log = read_log(tmp_path / "tone.wav", [1, 2])
    assert_array_equal(log.values, samples)
    assert log.rate_hz == 8000


def test_mat_variables_of_different_lengths(tmp_path):
    savemat(tmp_path / "log.mat", {"drive": [3.0, 1, 2, 5], "fan": [7.0, 4, 6], "fs": 12_000})
    log = read_log(tmp_path / "log.mat", ["fan"])
    assert (log.values[:, 0].tolist(), log.rate_hz) == ([7, 4, 6], 12_000)


def test_3d_array_is_a_set_of_recordings(tmp_path):
    array = np.random.default_rng(0).normal(size=(4, 30, 2))
    np.save(tmp_path / "set.npy", array)
    assert_array_equal([log.values for log in read_logs(tmp_path / "set.npy", [1, 2])], array)
    with pytest.raises(InputError, match="4 recordings"):
        read_log(tmp_path / "set.npy", [1])


def test_workbook_with_two_data_sheets_requires_sheet_option(tmp_path):
    path = tmp_path / "log.xlsx"
    write_workbook(path, {"A": [["x"], [1.5], [2.5]], "B": [["x"], [1.25e-12], [4.5]]})
    with pytest.raises(InputError, match="--sheet"):
        read_log(path)
    assert read_log(path, options=LogOptions(sheet="B")).values[:, 0].tolist() == [1.25e-12, 4.5]


@pytest.mark.parametrize("name", FILE_WRITERS)
def test_truncated_binary_file_raises_input_error(tmp_path, name):
    path = tmp_path / name
    FILE_WRITERS[name](generate_table(0)[0], path)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError):
        read_log(path, ["temp"])


@pytest.mark.parametrize("name", ["log.csv.gz", "log.xlsx", "log.mat", "log.parquet"])
def test_limits_apply_after_decompression(tmp_path, monkeypatch, name):
    times = [datetime(2026, 1, 1)] * 5000
    FILE_WRITERS[name](pl.DataFrame({"time": times, "x": np.zeros(5000)}), tmp_path / name)
    monkeypatch.setattr(limits, "MAX_BYTES", (tmp_path / name).stat().st_size + 1)
    if name == "log.parquet":
        monkeypatch.setattr(limits, "MAX_ROWS", 4999)
    with pytest.raises(InputError, match="limit"):
        read_log(tmp_path / name)


def test_workbook_with_a_distant_cell_exceeds_the_cell_limit(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write(0, 0, 1)
        sheet.write(1_000_000, 4000, 1)
    with pytest.raises(InputError, match="cells, and the limit"):
        read_log(tmp_path / "log.xlsx")


@pytest.mark.parametrize("depth", [40, 200_000])
@pytest.mark.parametrize("line_count", [1, 3])
def test_deep_json_exceeds_the_nesting_limit(read_content, depth, line_count):
    with pytest.raises(InputError, match="nesting"):
        read_content(('{"a":' * depth + "1" + "}" * depth + "\n") * line_count)


def test_deep_mat_struct_exceeds_the_nesting_limit(tmp_path):
    value = [1.0, 2.0]
    for _ in range(40):
        value = {"a": value}
    savemat(tmp_path / "log.mat", value, do_compression=True)
    with pytest.raises(InputError, match="nesting"):
        read_log(tmp_path / "log.mat")


JSON_KEYS = st.sampled_from(["t", "time", "v", "id", "samples", "fs", "name", "", "0", "1", "2"])
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 2.5, 1e999, "", "a", "3 V", "2027-01-04T10:00:00Z"]),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(JSON_KEYS, values, max_size=4),
    max_leaves=15,
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(JSON_VALUES, min_size=1, max_size=4))
def test_arbitrary_json_is_parsed_or_raises_input_error(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "arbitrary.json"
    path.write_text(to_json_lines(values))
    try:
        logs = read_series(path)
    except InputError as error:
        assert path.name in str(error)
    else:
        assert all(np.isfinite(log.values).any() for log in logs)
