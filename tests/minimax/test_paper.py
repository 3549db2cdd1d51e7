"""The paper's examples, against closed forms and values from dense linear programs."""

import numpy as np
import pytest
from scipy.stats import norm

import motewatch
from motewatch.minimax import Interval, Normal, Points, RiskCurve, Sensor, risk_curve

Q = norm.sf
SENSOR = {"pin": 26, "bits": 12, "range": [-5.0, 11.0], "rate_hz": 100}
NORMAL = {"family": "normal", "sigma": 1.0}
SIX = {"values": [1, 2, 3, 4, 5, 6]}


def build_estimator_spec(parameter, epsilon, model=NORMAL, sensor=SENSOR):
    goal = {"epsilon": epsilon, "curve": []}
    return {
        "kind": "estimator",
        "sensor": sensor,
        "model": model,
        "parameter": parameter,
        "goal": goal,
    }


def build_classifier_spec(*sets, model=NORMAL):
    named = [{"name": f"H{k}"} | parameters for k, parameters in enumerate(sets)]
    return {"kind": "classifier", "sensor": SENSOR, "model": model, "hypothesis": named}


def build_three_interval_spec(middle=None, high=None):
    return build_classifier_spec(
        {"interval": [-1, 0]},
        {"interval": [2, 3], "max_error": middle},
        {"interval": [5, 6], "max_error": high},
    )


TRIALS = build_estimator_spec(
    {"values": [k / 100 for k in range(101)]}, 0.1, {"family": "binomial", "trials": 50}, {}
)
ROWS = {
    "example 1": (
        build_classifier_spec(
            {"values": [[0, 1], [1, 1]]},
            {"values": [[2, 1], [1.8, 0.1]]},
            model={"family": "normal"},
        ),
        Q(0.5),
        None,
    ),
    "example 2": (build_classifier_spec({"values": [0, 1, 2]}, {"values": [2, 3, 4]}), 0.5, None),
    "example 3, epsilon 2": (build_estimator_spec(SIX, 2), Q(2.5), Q(2.5)),
    "example 3, epsilon 2, sigma 2": (
        build_estimator_spec(SIX, 2, NORMAL | {"sigma": 2}),
        Q(1.25),
        Q(1.25),
    ),
    "example 3, epsilon 1": (build_estimator_spec(SIX, 1), Q(1.5), 2 * Q(1.5)),
    "example 3, epsilon 1, sigma 0.5": (
        build_estimator_spec(SIX, 1, NORMAL | {"sigma": 0.5}),
        Q(3),
        2 * Q(3),
    ),
    "example 3, epsilon 0": (build_estimator_spec(SIX, 0), 0.536706, 0.617075),
    "bounded mean": (build_estimator_spec({"interval": [0, 6]}, 1.5), Q(1.5), 2 * Q(1.5)),
    "50 trials": (TRIALS, 0.091960, 0.156530),
    "theorem 3.1": (build_three_interval_spec(), 0.169150, None),
    "theorem 2.1": (build_three_interval_spec(0.25, 0.2), 0.100967, None),
}


@pytest.mark.parametrize(("spec", "optimum", "risk_ml"), ROWS.values(), ids=ROWS)
def test_table_is_within_3_percent_of_the_optimum(spec, optimum, risk_ml):
    design = motewatch.design(spec)
    figures = design.figures
    assert optimum - 5e-7 <= figures["risk"] <= 1.03 * optimum
    assert figures["risk_lower_bound"] == pytest.approx(optimum, rel=2e-4)
    assert figures["risk_lower_bound"] <= figures["risk"]
    assert figures["table_bytes"] <= 2048
    assert sum(atom["weight"] for atom in figures["prior"]) == pytest.approx(1)
    if risk_ml:
        assert design.details["risk_ml"] == pytest.approx(risk_ml, rel=0.02)


def test_example_1_has_its_threshold_at_three_halves():
    design = motewatch.design(ROWS["example 1"][0])
    assert [event.decision for event in motewatch.replay(design, [1.49, 1.51])] == ["H0", "H1"]


def test_example_3_has_its_prior_at_the_ends_and_its_centres_elsewhere():
    design = motewatch.design(build_estimator_spec(SIX, 2))
    prior = {atom["parameter"]: atom["weight"] for atom in design.figures["prior"]}
    assert prior == pytest.approx({1: 0.5, 6: 0.5}, abs=0.01)
    assert [event.decision for event in motewatch.replay(design, [3.49, 3.51])] == [3, 4]


def test_only_binomial_50_case_requires_randomisation():
    assert motewatch.design(TRIALS).figures["randomised"]
    assert not motewatch.design(ROWS["bounded mean"][0]).figures["randomised"]


def test_theorem_2_1_meets_limits_and_multipliers_are_sensitivities():
    figures = motewatch.design(build_three_interval_spec(0.25, 0.2)).figures
    assert figures["errors"]["H1"] <= 0.25
    assert figures["errors"]["H2"] <= 0.2
    assert figures["multipliers"]["H0"] == pytest.approx(1)
    relaxed = motewatch.design(build_three_interval_spec(0.255, 0.2)).figures
    slope = (figures["risk_lower_bound"] - relaxed["risk_lower_bound"]) / 0.005
    assert figures["multipliers"]["H1"] == pytest.approx(slope, rel=0.05)


def test_risk_curve_matches_closed_forms_of_example_3():
    curve = risk_curve(Normal(sigma=1), Points(range(1, 7)), Sensor(-5, 11), [2, 0, 1])
    assert curve.epsilons == (0, 1, 2)
    assert curve.risks == pytest.approx([0.536706, Q(1.5), Q(2.5)], rel=0.03)
    assert curve.risks_ml == pytest.approx([0.617075, 2 * Q(1.5), Q(2.5)], rel=0.02)


def test_risk_curve_on_an_interval_matches_bounded_mean():
    curve = risk_curve(Normal(sigma=1), Interval(0, 6), Sensor(-5, 11), [1.5])
    assert (*curve.risks, *curve.risks_ml) == pytest.approx([Q(1.5), 2 * Q(1.5)], rel=0.05)


def test_risk_curve_of_no_epsilons_is_empty():
    assert risk_curve(Normal(sigma=1), Points([0, 1]), Sensor(-5, 11), []) == RiskCurve((), (), ())


def test_design_curve_decreases_and_is_below_maximum_likelihood():
    spec = build_estimator_spec(SIX, 1) | {"goal": {"epsilon": 1}}
    curve = motewatch.design(spec).details["risk_by_epsilon"]
    risks = dict(zip(curve["epsilon"], curve["risk"], strict=True))
    assert [risks[0], risks[1], risks[2]] == pytest.approx([0.536706, Q(1.5), Q(2.5)], rel=0.03)
    assert (np.diff(curve["risk"]) <= 0).all()
    assert (np.array(curve["risk"]) <= curve["risk_ml"]).all()


@pytest.mark.parametrize(("name", "optimum"), [("three_levels", 0.16915), ("bounded_mean", Q(1.5))])
def test_reference_specs_run_as_they_are(shared, name, optimum):
    risk = motewatch.design(shared / "specs" / f"{name}.toml").figures["risk"]
    assert optimum <= risk <= 1.03 * optimum
