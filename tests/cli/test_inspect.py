import subprocess
import sys

import numpy as np


def test_json_has_an_object_for_each_column(motewatch, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("t;a;b\n0;1,5;4\n500;-127;6\nreboot\n0;2,5;8\n500;2;6\n")
    options = ["--column", "A", "--column", 3, "--missing", -127, "--time-unit", "ms"]
    first, second = motewatch("inspect", path, "--json", *options).objects
    assert [first[key] for key in ("count", "mean", "min", "max", "missing")] == [3, 2, 1.5, 2.5, 1]
    assert (second["mean"], second["rate_hz"], second["set_aside"]) == (6, 2, {"text": 1})


def test_text_output_reports_drift_and_autocorrelation(motewatch, tmp_path):
    path = tmp_path / "log.csv"
    np.savetxt(path, np.random.default_rng(0).normal(size=2000).cumsum(), header="a\x1b[2Jb")
    out = motewatch("inspect", path).out
    assert "the mean moves by" in out
    assert "one independent reading" in out
    assert "\x1b" not in out


def test_unknown_column_exits_2(motewatch, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("a,b\n1.5,2\n")
    result = motewatch("inspect", path, "--column", "c")
    assert result.status == 2
    assert "no column 'c'; the columns are 1 'a', 2 'b'" in result.err


def test_inspect_imports_neither_scipy_nor_pydantic(tmp_path):
    np.savetxt(tmp_path / "log.csv", np.random.default_rng(0).normal(size=200))
    script = (
        "import sys; from motewatch.cli import main\n"
        "sys.exit(main() or bool({'scipy', 'pydantic'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", script, "inspect", tmp_path / "log.csv"], check=True)


def test_every_column_of_every_series_is_summarized(motewatch, tmp_path):
    path = tmp_path / "log.csv"
    rows = [
        f"{i},{name},{i + offset},5.5\n" for name, offset in (("a", 0), ("b", 9)) for i in range(8)
    ]
    path.write_text("time_s,device,x,y\n" + "".join(rows))
    summaries = motewatch("inspect", path, "--json").objects
    means = {summary["column"]: summary["mean"] for summary in summaries}
    assert means == {"a.x": 3.5, "a.y": 5.5, "b.x": 12.5, "b.y": 5.5}
    assert motewatch("inspect", path).out.count("▁▂▃▄▅▆▇█") == 2
    [summary] = motewatch("inspect", path, "--json", "--where", "device=b", "--column", "x").objects
    assert (summary["mean"], summary["duration_s"]) == (12.5, 7)
    assert motewatch("inspect", path, "--rate", 100).status == 2
