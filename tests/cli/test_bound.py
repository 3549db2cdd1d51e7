import math
import re
from pathlib import Path

import numpy as np
import pytest

THREE_MOMENTS = '"x" = 0.5\n"x^2" = 0.3333333333333333\n"x^3" = 0.25'


@pytest.fixture
def write_spec(tmp_path):
    def write(moments=THREE_MOMENTS, sensor="range = [0.0, 1.0]"):
        path = tmp_path / "class.toml"
        path.write_text(f"[sensor]\n{sensor}\n[normal.moments]\n{moments}\n")
        return path

    return write


@pytest.fixture
def write_log(tmp_path):
    def write(text):
        path = tmp_path / "log.csv"
        path.write_text(text)
        return path

    return write


def test_reference_specs_run_as_they_are(motewatch, shared, write_log):
    uniform, queue = shared / "specs/uniform_moments.toml", shared / "specs/queue.toml"
    result = motewatch("bound", "divergence", uniform, write_log("0\n1\n" * 50), "--json").objects[
        0
    ]
    assert result["divergence"] == pytest.approx(math.log(3), abs=1e-6)
    result = motewatch("bound", "tail", uniform, "--above", 1, "--json").objects[0]
    assert result["rate"] == pytest.approx(math.log(6), abs=1e-6)
    result = motewatch("bound", "buffer", queue, "--json").objects[0]
    assert result["exponent"] == pytest.approx(0.0213608, abs=1e-7)


def test_spec_in_the_manual_gives_cantellis_bound(motewatch, tmp_path):
    page = Path(__file__).parents[2] / "docs" / "pandit-meyn.md"
    (spec_text,) = re.findall(r"```toml\n(.*?)```", page.read_text("utf-8"), re.S)
    (tmp_path / "spec.toml").write_text(spec_text)
    result = motewatch("bound", "tail", tmp_path / "spec.toml", "--above", 1, "--json").objects[0]
    # With variance at most 0.05, the mass at 1 is at most 0.05 / (0.05 + 0.5^2).
    assert result["rate"] == pytest.approx(math.log(6), abs=1e-6)


def test_divergence_reports_count_and_probability(motewatch, write_spec, write_log):
    coin = write_log("n,level\n" + "".join(f"{i},{i % 2}\n" for i in range(20)) + "20,\n")
    result = motewatch(
        "bound", "divergence", write_spec(), coin, "--column", "level", "--json"
    ).objects[0]
    assert result["count"] == 20
    assert result["probability"] == pytest.approx(math.comb(23, 3) / 3**20, rel=1e-4)
    even = write_log("\n".join(map(str, np.random.default_rng(0).random(500))))
    result = motewatch("bound", "divergence", write_spec(), even, "--json").objects[0]
    assert result["probability"] == 1
    assert f"{result['divergence']:.6g}" in motewatch("bound", "divergence", write_spec(), even).out


@pytest.mark.parametrize("cell", ["nan", "about 0.3"])
def test_unreadable_rows_are_skipped_with_a_warning(motewatch, write_spec, write_log, cell):
    log = write_log(f"level\n0.25\n{cell}\n0.5\n0.75\n")
    result = motewatch("bound", "divergence", write_spec(), log, "--json")
    assert result.objects[0]["count"] == 3
    assert str(log) in result.err


def test_readings_are_clamped_with_a_warning_and_put_on_the_codes(motewatch, write_spec, write_log):
    coin = write_spec('"x" = 0.1', "range = [0.0, 1.0]\nbits = 1")
    result = motewatch("bound", "divergence", coin, write_log("0.9\n1.0\n7.0\n"), "--json")
    assert result.objects[0]["divergence"] == pytest.approx(math.log(10), abs=1e-6)
    assert "1 of 3" in result.err


def test_box_takes_a_column_for_each_channel(motewatch, write_spec, write_log):
    box, pairs = (
        write_spec('"x*y" = 0', "range = [[-1, 1], [-1, 1]]"),
        write_log("a,b\n" + "1,1\n-1,-1\n" * 3),
    )
    result = motewatch("bound", "divergence", box, pairs, "--column=a", "--column=b", "--json")
    assert result.objects[0]["divergence"] == pytest.approx(math.log(2), abs=1e-6)
    result = motewatch("bound", "divergence", box, pairs, "--column=a")
    assert result.status == 2 and "--column" in result.err


@pytest.mark.parametrize(
    ("args", "rate", "fragment"),
    [
        (["--above", 0.75], 0.75 * math.log(1.5) + 0.25 * math.log(0.5), "0.271"),
        (["--below", 0], math.log(2), "0.5 at 0, 0.5 at 1"),
        (["--above", 0.25, "--of", "x^2"], 0, "0.25"),
        (["--above", 1.5], math.inf, "1.5"),
    ],
)
def test_tail(motewatch, write_spec, args, rate, fragment):
    command = "bound", "tail", write_spec('"x" = 0.5'), *args, "--readings", 10
    result = motewatch(*command, "--json").objects[0]
    assert (result["rate"], result["probability"]) == pytest.approx((rate, math.exp(-10 * rate)))
    assert fragment in motewatch(*command).out


def test_probability_too_small_for_a_float_is_not_shown_as_zero(motewatch, write_spec):
    result = motewatch("bound", "tail", write_spec('"x" = 0.5'), "--above", 1, "--readings", 10_000)
    assert "1e-3010." in result.out


def test_buffer_rounds_its_size_up(motewatch, write_spec):
    walk = write_spec('"x" = -0.5', "range = [-1, 1]")
    command = "bound", "buffer", walk, "--probability", 1e-6
    assert motewatch(*command, "--json").objects[0]["size"] == pytest.approx(math.log(1e6, 3))
    assert " 12.5755 " in motewatch(*command).out


@pytest.mark.parametrize(
    ("moments", "args", "status", "fragment"),
    [
        ('"x" = 0.1', ["buffer"], 1, "unstable"),
        ('"x" = -0.1', ["buffer", "--probability", 2], 2, "probability"),
        ('"x" = 0.5\n"x^2" = 0.2', ["buffer"], 2, "class.toml: normal.moments: a mean of 0.5"),
        ('"2x" = 0.5', ["tail", "--above", 1], 2, "'2x'"),
        ('"x" = 0.5', ["tail"], 2, "--above"),
        ('"x" = 0.5', ["tail", "--above", "nan"], 2, "finite"),
        ('"x" = 0.5', ["tail", "--above", 1, "--readings", 0], 2, "readings"),
        ('"x" = 0.5', ["tail", "--above", 1, "--of", "log(x)"], 2, "log(x)"),
        ('"x" = 0.5', ["divergence", "absent.csv"], 2, "absent.csv"),
    ],
)
def test_invalid_or_infeasible_input_sets_exit_status(
    motewatch, write_spec, moments, args, status, fragment
):
    result = motewatch("bound", args[0], write_spec(moments, "range = [-1, 1]"), *args[1:])
    assert (result.status, result.out) == (status, "")
    assert fragment in result.err
