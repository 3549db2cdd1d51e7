"""Estimators calibrated on a survey, checked on positions that were not used in the fit."""

import numpy as np
import pytest
from scipy import stats

import motewatch as api
from motewatch import InputError, PromiseError
from motewatch.boards.bundle import Bundle
from motewatch.schema.signal import Source
from tests.specs import replace_tables
from tools import survey


def generate_survey(seed, positions=60, shadowing=stats.norm(0, 3)):  # noqa: B008
    """Rows of distance and strength: 20 readings at each position, which share its shadowing."""
    rng = np.random.default_rng(seed)
    distances = rng.uniform(1, 12, positions)
    levels = -50 - 25 * np.log10(distances) + shadowing.rvs(positions, random_state=rng)
    strengths = rng.normal(levels.repeat(20), 1).round()
    return np.column_stack([distances.repeat(20), strengths])


def build_ranging_spec(rows, **tables):
    spec = {
        "kind": "estimator",
        "model": {"family": "path_loss"},
        "survey": {"recordings": [rows], "known": 1},
        "parameter": {"interval": [1, 12]},
        "goal": {"risk": 0.1, "window": 10, "curve": []},
    }
    return replace_tables(spec, **tables)


def measure_miss_rate(design, rows):
    decisions = api.replay(design, rows[:, 1])
    errors = [event.decision - rows[event.sample - 1, 0] for event in decisions]
    return np.mean(np.abs(errors) > design.figures["epsilon"])


def test_sigma_is_between_position_scatter_and_bound_holds():
    design = api.design(build_ranging_spec(generate_survey(0)))
    model = design.rule.model
    assert model.exponent[0] == pytest.approx(2.5, abs=0.4)
    assert 3 < model.sigma[0] < 4.2
    assert measure_miss_rate(design, generate_survey(1, 2000)) <= design.figures["risk"] <= 0.1
    assert design.figures["epsilon"] < design.details["epsilon_ml"]


def test_non_gaussian_noise_is_inflated_until_validated():
    def generate_rows(seed, positions):  # a wall is in the way, or it is not
        rng = np.random.default_rng(seed)
        truth = rng.uniform(0, 100, positions)
        return np.column_stack([truth, 2 * truth + rng.choice([-8, 8], positions)])

    spec = build_ranging_spec(generate_rows(0, 300), model={"family": "normal"}, parameter=None)
    design = api.design(spec | {"goal": {"epsilon": 3, "curve": []}})
    assert design.details["left_out"]["caution"] > 1
    assert measure_miss_rate(design, generate_rows(1, 3000)) <= design.figures["risk"]


@pytest.mark.parametrize(
    ("spec", "error", "error_key"),
    [
        (build_ranging_spec(generate_survey(0, 5)), PromiseError, "5 positions"),
        (
            build_ranging_spec(generate_survey(0), model={"family": "poisson"}),
            InputError,
            "model: family: ",
        ),
        (
            build_ranging_spec(generate_survey(0), model={"family": "path_loss", "sigma": 1}),
            InputError,
            "model: sigma: ",
        ),
        (build_ranging_spec(generate_survey(0)[:, :1]), InputError, "logs.column"),
        (build_ranging_spec(generate_survey(0) * [1, 0]), InputError, "survey: "),
        (
            build_ranging_spec(generate_survey(0), parameter={"interval": [50, 60]}),
            InputError,
            "parameter: ",
        ),
    ],
)
def test_invalid_survey_error_names_its_key(spec, error, error_key):
    with pytest.raises(error, match=error_key):
        api.design(spec)


@pytest.mark.parametrize(
    ("receivers", "goal"),
    [(["sensor10"], {"risk": 0.1}), (list(survey.RECEIVERS), {"epsilon": 10})],
    ids=["ranging", "position"],
)
def test_risk_bound_from_2019_holds_in_2020(reduce_region_effort, shared, receivers, goal):
    design = api.design(survey.build_spec(shared / "data/ble", receivers, goal))
    assert (
        survey.compute_miss_fraction(design, shared / "data/ble/survey_2020.csv")
        <= design.figures["risk"]
    )


def test_estimator_runs_beside_alarm_on_board(motewatch, virtual_board, shared, tmp_path):
    directory = shared / "data/ble"
    strengths = api.read_log(directory / "survey_2020.csv", ["sensor10"]).values
    alarm = {
        "kind": "alarm",
        "sensor": {"range": [-127, 0], "bits": 7, "rate_hz": 2},
        "normal": {"moments": {"x": {"min": -75}}},
        "fault": {"moments": {"x": {"max": -85}}},
        "goal": {"false_alarms": "1/100 samples"},
    }
    specs = {"ranging": survey.build_spec(directory, ["sensor10"], survey.RISK), "far": alarm}
    designs = [api.save(api.design(specs[name]), tmp_path / f"{name}.json") for name in specs]
    (tmp_path / "radio.py").write_text("def read():\n    return -70\n")
    files = Bundle(designs, Source(file=tmp_path / "radio.py")).build_files()
    board = virtual_board(strengths, files=files)

    def collect_events():
        motewatch("collect", "--port", board.port, "--db", tmp_path / "e.db", "--seconds", 1)
        return motewatch("events", "--db", tmp_path / "e.db", "--json").objects

    stored = next(
        events
        for events in (collect_events() for _ in range(30))
        if any(event.get("sample") == len(strengths) for event in events)
    )
    for design in designs:
        arrived = [event for event in stored if event.get("design") == design.name]
        expected = [(event.sample, event.decision) for event in api.replay(design, strengths)]
        assert expected
        assert [(e["sample"], e["decision"]) for e in arrived if "decision" in e] == expected
    ball = f"+/- {designs[0].figures['epsilon']:g} m"
    assert ball in motewatch("events", "--db", tmp_path / "e.db").out


def test_events_carry_set_with_significant_digits():
    design = api.design(build_ranging_spec(generate_survey(0)))
    epsilon = design.figures["epsilon"]
    for event in api.replay(design, generate_survey(1)[:, 1]):
        assert event.decision == round(event.decision, 2)
        assert event.fields["set"] == pytest.approx(
            event.decision + np.array([-1, 1]) * epsilon, abs=0.03
        )


@pytest.mark.parametrize(("deviation", "expected"), [(1, False), (12, True)])
def test_design_near_constant_answer_is_flagged(deviation, expected):
    design = api.design(build_ranging_spec(generate_survey(0, 60, stats.norm(0, deviation))))
    assert design.details["epsilon_constant"] == pytest.approx(
        (1 - design.figures["risk"]) * 5.5, abs=0.03
    )
    assert design.details["is_nearly_constant"] is expected
