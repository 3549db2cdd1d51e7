"""Classifiers and estimators as designs: their files, their checks and their specs."""

import json
import re

import numpy as np
import pytest
from scipy import stats

import motewatch
from motewatch import InputError, PromiseError, minimax
from motewatch.design_io import load_unverified
from tests.minimax.test_paper import (
    ROWS,
    SIX,
    TRIALS,
    build_estimator_spec,
    build_three_interval_spec,
)
from tests.specs import replace_tables

MEAN = ROWS["bounded mean"][0]
GAMMA = {"family": "scipy", "name": "gamma", "parameter": "scale", "arguments": {"a": 3}}


@pytest.fixture(scope="module")
def design_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("designs")
    specs = {"mean": MEAN, "trials": TRIALS, "levels": build_three_interval_spec(0.25, 0.2)}
    for name, spec in specs.items():
        motewatch.save(motewatch.design(spec), directory / f"{name}.json")
    return directory


@pytest.mark.parametrize(
    ("name", "path", "value", "error_key"),
    [
        ("mean", "rule.epsilon", 1.4, "figures.risk "),
        ("mean", "rule.model.sigma", 1.1, "figures.risk "),
        ("mean", "rule.parameter.interval", [0, 6.1], "figures.risk "),
        ("mean", "rule.centres.0", [1.51], "figures.risk "),
        ("mean", "rule.table.cells.0", 7, "figures.risk "),
        ("mean", "rule.table.cells.0", 999, "table.cells"),
        ("mean", "rule.table.edges.0.5", 3, "table.edges"),
        ("mean", "rule.table.statistic.shift", 1, "figures.risk "),
        ("mean", "rule.prior.points.0", [-3], "prior.points"),
        ("mean", "rule.max_risk", 0.05, "max_risk"),
        ("mean", "figures.risk_lower_bound", 0.068, "figures.risk_lower_bound "),
        ("mean", "signal.scale.step", 0.005, "figures.risk "),
        ("trials", "rule.table.cells.20", [[3, 1], [4, 1]], "table.cells"),
        ("levels", "rule.table.edges.0.0", 2000, "H1 .*max_error"),
        ("levels", "rule.hypotheses.1.multiplier", 9, "figures.risk_lower_bound "),
    ],
)
def test_edit_fails_verification_even_with_new_checksum(
    design_directory, tmp_path, name, path, value, error_key
):
    node = data = json.loads((design_directory / f"{name}.json").read_text())
    *keys, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in keys:
        node = node[key]
    node[last] = value
    (tmp_path / "edited.json").write_text(json.dumps(data))
    with pytest.raises(PromiseError, match=error_key):
        load_unverified(tmp_path / "edited.json").with_checksum().verify()


def test_exported_table_has_certified_risk(design_directory):
    design = motewatch.load(design_directory / "trials.json")
    header, *rows = design.rule.export_rows(design.signal)
    assert header == ("code", "value", "decision", "probability")
    _, counts, centres, probabilities = np.array(rows).T
    percents = np.arange(101)[:, None]
    missed = np.abs(np.round(100 * centres) - percents) > 10
    errors = (stats.binom.pmf(counts, 50, percents / 100) * probabilities * missed).sum(axis=1)
    assert errors.max() == pytest.approx(design.figures["risk"], rel=1e-8)


def test_estimate_includes_radius_and_unit():
    design = motewatch.design(
        replace_tables(build_estimator_spec(SIX, 2), sensor=MEAN["sensor"] | {"unit": "V"})
    )
    assert motewatch.replay(design, [0])[0].fields == {
        "decision": 3,
        "set": [1, 5],
        "epsilon": 2,
        "unit": "V",
    }


def test_infeasible_limits_error_gives_nearest_feasible_ones():
    with pytest.raises(PromiseError, match="nearest limits") as raised:
        motewatch.design(build_three_interval_spec(0.05, 0.02))
    middle, high = map(float, re.findall(r"H\d ([\d.]+)", str(raised.value)))
    assert (
        motewatch.design(build_three_interval_spec(middle, high)).figures["errors"]["H1"] <= middle
    )
    with pytest.raises(PromiseError):
        motewatch.design(build_three_interval_spec(0.97 * middle, 0.97 * high))


@pytest.mark.parametrize(
    "model",
    [
        minimax.Family(lambda scale: stats.gamma(3, scale=scale)),
        minimax.Cumulative(lambda scale, values: stats.gamma.cdf(values, 3, scale=scale)),
    ],
)
def test_python_model_is_tabulated_with_same_risk(model, tmp_path):
    spec = build_estimator_spec({"interval": [0.5, 2]}, 0.4, GAMMA, {"range": [0, 20], "bits": 10})
    spec["goal"]["window"] = 6
    motewatch.save(motewatch.design(spec | {"model": model}), tmp_path / "coded.json")
    loaded = motewatch.load(tmp_path / "coded.json")
    assert loaded.figures["risk"] == pytest.approx(motewatch.design(spec).figures["risk"], rel=0.01)
    assert (tmp_path / "coded.json").stat().st_size < 1 << 20


def test_classifier_accepts_discrete_python_model():
    spec = build_three_interval_spec() | {"sensor": {"range": [0, 63], "bits": 6}}
    tabulated = motewatch.design(
        spec | {"model": minimax.Family(lambda k: stats.poisson(3 * k + 4))}
    )
    for hypothesis, interval in zip(spec["hypothesis"], [[1, 4], [10, 13], [19, 22]], strict=True):
        hypothesis["interval"] = interval
    named = motewatch.design(spec | {"model": {"family": "poisson"}})
    assert tabulated.figures["risk"] == pytest.approx(named.figures["risk"], rel=0.002)


@pytest.mark.parametrize(
    ("spec", "error_key"),
    [
        (replace_tables(MEAN, model=None), "model: family: "),
        (replace_tables(MEAN, model={"family": "normal", "sigmas": 1}), "model: sigmas: "),
        (replace_tables(MEAN, model={"family": "normal", "sigma": 0}), "sigma must be above 0"),
        (replace_tables(MEAN, model={"family": "normal"}), "a pair of numbers"),
        (replace_tables(MEAN, model=GAMMA | {"name": "ttest_ind"}), "no family"),
        (replace_tables(MEAN, model=GAMMA | {"arguments": {}}), "needs a"),
        (replace_tables(MEAN, model=minimax.Cumulative(stats.norm.pdf)), "rises from 0 to 1"),
        (replace_tables(MEAN, parameter={"interval": [6, 0]}), r"\[lowest, highest\]"),
        (replace_tables(MEAN, parameter={"values": [1], "interval": [0, 1]}), "parameter: "),
        (replace_tables(MEAN, parameter={"values": []}), "a list of numbers"),
        (replace_tables(MEAN, goal={"epsilon": 1, "risk": 0.1}), "goal: "),
        (replace_tables(MEAN, goal={"epsilon": 1, "window": 5000}), "goal.window"),
        (replace_tables(MEAN, sensor=None), "sensor.range"),
        (
            replace_tables(build_three_interval_spec(), hypothesis=[{"name": "a", "values": [1]}]),
            "2 to 32 hypotheses",
        ),
        (
            replace_tables(
                build_three_interval_spec(), hypothesis=[{"name": "a", "values": [1]}] * 2
            ),
            "name of its own",
        ),
    ],
)
def test_invalid_spec_error_names_its_key(spec, error_key):
    with pytest.raises(InputError, match=error_key):
        motewatch.design(spec)
