"""Scored rules, checked by a linear program that is independent of their certificates."""

import json

import numpy as np
import pytest
from scipy.optimize import linprog

import motewatch
from motewatch import PromiseError
from tests.specs import LEVEL_ALARM, VARIANCE_TEST, replace_tables


def solve_max_mean(values, features, lower, upper):
    """Return the largest mean of `values` over all distributions on the codes with such moments."""
    rows, limits = np.r_[features, -features], np.r_[upper, -np.array(lower)]
    result = linprog(-values, rows, limits, np.ones((1, len(values))), [1], method="highs")
    assert result.status == 0
    return -result.fun


def generate_problem(seed):
    """Return a spec whose classes are boxes around the moments of two random distributions."""
    rng = np.random.default_rng(seed)
    bits = int(rng.integers(6, 12))
    x = np.linspace(-1, 1, 1 << bits)
    candidates = {
        "x^2": x**2,
        "x^3": x**3,
        "abs(x)": abs(x),
        "exp(2*x)": np.exp(2 * x),
        "x > 0.5": x > 0.5,
    }
    names = ["x", *rng.choice(list(candidates), rng.integers(0, 4), replace=False).tolist()]
    features = np.array([(candidates | {"x": x})[name] for name in names], dtype=float)
    boxes = {}
    for side, centre in (("normal", rng.uniform(-0.5, -0.1)), ("fault", rng.uniform(0.3, 0.6))):
        distribution = np.exp(-0.5 * ((x - centre) / rng.uniform(0.1, 0.3)) ** 2) + 1e-3
        moments, tolerance = (
            features @ distribution / distribution.sum(),
            rng.choice([0, 0.01], len(names)),
        )
        boxes[side] = (moments - tolerance, moments + tolerance)
    spec = {
        side: {"moments": {n: {"min": a, "max": b} for n, a, b in zip(names, *box, strict=True)}}
        for side, box in boxes.items()
    }
    spec["sensor"] = {"range": [-1, 1], "bits": bits}
    return spec, features, boxes


@pytest.mark.parametrize("seed", range(24))
def test_exp_score_has_mean_at_most_one_over_normal_class(seed):
    spec, features, boxes = generate_problem(seed)
    if seed % 2:
        spec |= {"kind": "alarm", "goal": {"false_alarms": "1/1e6 samples"}}
    else:
        spec |= {"kind": "test", "goal": {"window": 300, "false_alarm_probability": 1e-4}}
    if seed % 12 > 9:
        del spec["fault"]
    design = motewatch.design(spec)
    tables = design.rule.compute_scores(design.signal)
    for scores in tables:
        assert 0.9 < solve_max_mean(np.exp(scores), features, *boxes["normal"]) <= 1 + 1e-7
    if "growth" in design.figures:
        minimum = -solve_max_mean(-tables[0], features, *boxes["fault"])
        assert design.figures["growth"] == pytest.approx(minimum, abs=1e-6)


def test_narrow_signal_on_16_bits_gets_one_cell_per_code():
    narrow = {
        "sensor": {"range": [0, 65535], "bits": 16},
        "normal": {"moments": {"x": 30000, "(x - 30000)^2": {"max": 25}}},
        "fault": {"moments": {"x": {"min": 30015}, "(x - 30015)^2": {"max": 25}}},
        "goal": {"false_alarms": "1/1e6 samples"},
    }
    design = motewatch.design(LEVEL_ALARM | narrow)
    assert design.figures["table_bytes"] <= 2 * 1024
    assert design.figures["growth"] >= 0.98 * design.details["growth_optimal"]
    assert len(set(design.rule.tables[0].layout.compute_cell_indices(65535)[29985:30045])) == 60


def test_function_features_survive_saving(tmp_path):
    normal = {"moments": {np.abs: {"max": 0.1}}}
    design = motewatch.design(replace_tables(VARIANCE_TEST, normal=normal))
    motewatch.save(design, tmp_path / "d.json")
    assert motewatch.load(tmp_path / "d.json").verify() == design.verify()


@pytest.fixture(scope="module")
def design_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("design") / "d.json"
    motewatch.save(motewatch.design(VARIANCE_TEST), path)
    return path.read_text()


EDITS = [
    ("rule.tables.entries", ("rule", "tables", 0, "entries", 300), lambda old: old + 40),
    ("rule.tables.entries", ("rule", "tables", 0, "bias"), lambda old: old - 2),
    ("rule.tables.entries", ("rule", "nats_per_count"), lambda old: old * 1.001),
    ("rule.tables.entries", ("signal", "scale", "step"), lambda old: old * 0.99),
    ("rule.tables.coefficients", ("rule", "tables", 0, "coefficients", 0), lambda old: old + 1e-6),
    ("rule.tables.coefficients", ("rule", "normal", "upper", 1), lambda old: 0.11),
    ("rule.tables.coefficients", ("rule", "normal", "upper", 1), lambda old: None),
    ("rule.tables.layout", ("rule", "tables", 0, "layout", "shift"), lambda old: old - 1),
    ("window", ("rule", "window"), lambda old: 100_000),
    (": figures[.]", ("rule", "threshold"), lambda old: old - 100),
    (": figures[.]", ("rule", "miss", "fault", "lower", 1), lambda old: 0.3),
    (": figures[.]", ("rule", "miss", "s"), lambda old: old * 2),
    (": figures[.]", ("figures", "miss_probability"), lambda old: old / 10),
    (": seal ", ("signal", "rate_hz"), lambda old: 2000),
]


@pytest.mark.parametrize(("error_key", "keys", "edit"), EDITS)
def test_edit_fails_verification(design_text, tmp_path, error_key, keys, edit):
    parent = data = json.loads(design_text)
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = edit(parent[keys[-1]])
    (tmp_path / "d.json").write_text(json.dumps(data))
    with pytest.raises(PromiseError, match=error_key):
        motewatch.load(tmp_path / "d.json")


def test_reformatted_json_still_verifies(design_text, tmp_path):
    def parse_shortest(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    rewritten = json.dumps(
        json.loads(design_text, parse_float=parse_shortest), indent=2, sort_keys=True
    )
    (tmp_path / "d.json").write_text(rewritten, "utf-8-sig", newline="\r\n")
    assert motewatch.load(tmp_path / "d.json").figures == json.loads(design_text)["figures"]
