"""Position estimators for many receivers, against direct simulation through the core."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

import motewatch as api
from motewatch import InputError, PromiseError
from motewatch.boards.bundle import Bundle
from motewatch.minimax import Region
from motewatch.minimax.position_lower_bound import bound_disc_masses
from motewatch.minimax.position_sampling import Mixture
from motewatch.playback import Player
from motewatch.playback.detector_config import build_detector_config
from motewatch.rules.position import PositionRule
from motewatch.schema.signal import Source
from motewatch_core import image
from tests.specs import replace_tables
from tools import position as room

POSITIONS = room.build_positions(2.0)
SPEC = room.build_spec({"values": POSITIONS.tolist()}, risk=0.1, max_missing=2)
RECEIVERS_16 = [(x, y) for x in (0, 7, 13, 20) for y in (0, 6, 11, 17)]

SCRIPT = """
import json, micropython
from array import array
from motewatch_core import image
from motewatch_core.detector import Detector

codes = array("H", open("codes", "rb").read())
results = array("i", bytes(4 * len(codes)))

def record_outcome(detector, outcome):
    results[2 * detector.sample_count] = outcome
    results[2 * detector.sample_count + 1] = detector.algorithm.metric_value

def feed_with_heap_locked(detector, row_count):
    micropython.heap_lock()
    detector.feed(codes, row_count)
    micropython.heap_unlock()

detector = Detector(image.unpack(open("image", "rb").read()), record_outcome, len(codes))
feed_with_heap_locked(detector, len(codes) // detector.channel_count)
print(json.dumps(list(results)))
"""


@pytest.fixture(scope="module")
def design():
    return api.design(SPEC)


@pytest.fixture(scope="module")
def windowed_design():
    """16 receivers with 16-bit codes and little noise, whose costs exceed single precision."""
    spec = room.build_spec({"values": room.build_positions(4.0).tolist()}, epsilon=4, window=4)
    spec["goal"]["max_missing"] = 2
    spec["model"] |= {"receivers": RECEIVERS_16, "sigma": 0.5, "whole_window": True}
    spec["sensor"]["bits"] = 16
    return api.design(spec)


def test_risk_is_near_lower_bound_and_radius_is_below_competitors(design):
    rng, figures = np.random.default_rng(0), design.figures
    result = room.compare_estimators(design, POSITIONS, POSITIONS, 500, rng)
    assert figures["risk"] <= min(0.1, 1.1 * figures["risk_lower_bound"])
    assert 0.85 * figures["risk"] < result.simulated_risk < figures["risk"] + 0.008  # 3 deviations
    assert figures["epsilon"] < 0.95 * min(result.epsilon_ml, result.epsilon_knn)
    assert not design.details["is_nearly_constant"]


def test_lower_bound_is_bayes_risk_of_prior(design):
    points, weights = np.array(design.rule.prior.points), np.array(design.rule.prior.weights)
    rng, means = np.random.default_rng(5), room.compute_mean_strengths(points)
    sources = rng.choice(len(points), 100_000, p=weights / weights.sum())
    readings = rng.normal(means[sources], room.SIGMA_DB)
    offsets = readings - means.mean(), means - means.mean()
    scores = (offsets[0] @ offsets[1].T - (offsets[1] ** 2).sum(axis=1) / 2) / room.SIGMA_DB**2
    is_covered = np.linalg.norm(points[:, None] - POSITIONS, axis=2) <= design.rule.epsilon
    decisions = (weights * np.exp(scores) @ is_covered).argmax(axis=1)
    bayes_risk = 1 - is_covered[sources, decisions].mean()
    assert design.figures["risk_lower_bound"] == pytest.approx(bayes_risk - 0.001, abs=0.003)


@pytest.mark.parametrize("missing_count", [1, 2])
def test_risk_holds_whichever_receivers_are_dead(design, missing_count):
    rng, balls = np.random.default_rng(6), design.rule.to_position_table(design.signal)
    miss_fractions = []
    for dead in combinations(range(8), missing_count):
        for position in POSITIONS[ConvexHull(POSITIONS).vertices]:
            readings = room.draw_readings(position, 1500, rng)
            readings[:, dead] = np.nan
            miss_fractions.append(balls.compute_miss_fraction(readings, position))
    assert 0.2 * design.figures["risk"] < max(miss_fractions) < design.figures["risk"] + 0.015
    radii = design.figures["epsilon_by_missing_count"]
    assert api.replay(design, readings[:1])[0].fields["epsilon"] == radii[missing_count] > radii[0]


@pytest.mark.parametrize("missing", [(), (0, 3)])
def test_importance_ratios_have_mean_one_and_stay_below_their_bound(design, missing):
    observation = design.rule.to_position_table(design.signal).observation
    mixture = Mixture.from_min_ratio(observation, POSITIONS, missing)
    windows = mixture.draw_windows(50_000, np.random.RandomState(0))
    chunks = windows.compute_ratios(mixture.build_matrix(POSITIONS), np.arange(50_000))
    ratios = np.vstack([chunk for _, chunk in chunks])
    assert ratios.mean(axis=0) == pytest.approx(1, abs=0.08)
    assert 0.7 * mixture.max_ratio < ratios.max() <= mixture.max_ratio < len(POSITIONS) / 2


def test_disc_mass_bound_is_between_brute_force_searches():
    rng, region = np.random.default_rng(0), Region((0, 20), (0, 17))
    points = rng.uniform(0, [20, 17], (100, 2))
    weights = rng.dirichlet(np.full(100, 0.3), 20).astype(np.float32)
    distances = cdist(points, region.build_lattice(60_000)[0])
    low, high = ((weights @ (distances <= radius)).max(axis=1) for radius in (4, 4.11))
    bounds = bound_disc_masses(weights, points, region, 4)
    assert np.all((low - 1e-6 <= bounds) & (bounds <= high + 1e-6))


@pytest.mark.parametrize("missing_count", [3, 8])
def test_estimate_is_entire_set_with_too_many_missing(design, missing_count):
    (event,) = api.replay(design, [[np.nan] * missing_count + [-70] * (8 - missing_count)])
    assert design.rule.compute_set(event.decision, event.fields["epsilon"]) == POSITIONS.tolist()


def test_region_risk_holds_between_nodes(reduce_region_effort):
    spec = room.build_spec({"region": [[0, 20], [0, 17]]}, epsilon=4.5, max_missing=0)
    design, rng = api.design(spec), np.random.default_rng(7)
    points = rng.uniform([-2, -2], [22, 19], (40, 2)).clip(0, [20, 17])
    balls = design.rule.to_position_table(design.signal)
    miss_fractions = [
        balls.compute_miss_fraction(room.draw_readings(point, 4000, rng), point) for point in points
    ]
    assert design.figures["risk_lower_bound"] < max(miss_fractions) < design.figures["risk"] + 0.01
    assert design.figures["risk"] < 1.8 * design.figures["risk_lower_bound"]


@pytest.mark.parametrize("fixture_name", ["design", "windowed_design"])
def test_core_equals_certified_rule_without_allocation(request, fixture_name, interpreter):
    design, rng = request.getfixturevalue(fixture_name), np.random.default_rng(8)
    window, receivers = design.rule.window, design.rule.model.receivers
    positions = rng.uniform(0, 17, (60, 2)).repeat(window, axis=0)
    readings = rng.normal(room.compute_mean_strengths(positions, receivers), 3)
    readings[rng.random(readings.shape) < 0.2] = np.nan
    readings[:window] = 20  # above the sensor's range
    balls = design.rule.to_position_table(design.signal)
    expected = balls.select_decisions(readings)[0] % (len(balls.centres) + 1)
    player = Player(design)
    events = [event for rows in np.split(readings, [1, 6, 7]) for event in player.play(rows)]
    decisions = design.rule.list_decisions()
    assert [event.decision for event in events] == [decisions[index] for index in expected]

    files = {
        "image": image.pack(build_detector_config(design)),
        "codes": design.signal.scale.quantize_readings(readings).tobytes(),
    }
    results = np.reshape(json.loads(interpreter.run(SCRIPT, files)), (-1, 2))
    assert results[window : len(readings) + 1 : window].tolist() == [
        [index, round(1000 * event.fields["epsilon"])]
        for index, event in zip(expected, events, strict=True)
    ]


def test_saved_design_verifies_and_renders(design, motewatch, tmp_path):
    api.save(design, tmp_path / "room.json")
    assert motewatch("verify", tmp_path / "room.json").status == 0
    assert api.load(tmp_path / "room.json").figures == design.figures
    _, *rows = design.rule.export_rows(design.signal)
    assert [list(row[:2]) for row in rows] == POSITIONS.tolist()
    rng = np.random.default_rng(9)
    readings = room.draw_readings(POSITIONS[0], 40, rng)
    readings[rng.random(readings.shape).argsort(axis=1) < 1] = np.nan
    readings[:, 3] = np.nan  # this receiver is never heard
    rows = ["a,b,c,d,e,f,g,h", *(",".join(f"{value:g}" for value in row) for row in readings)]
    (tmp_path / "log.csv").write_text("\n".join(rows).replace("nan", ""))
    columns = [argument for name in "abcdefgh" for argument in ("--column", name)]
    arguments = tmp_path / "room.json", tmp_path / "log.csv", *columns
    events = motewatch("replay", *arguments, "--json").objects
    expected = np.take(design.rule.radii, np.isnan(readings).sum(axis=1)).tolist()
    assert [event["epsilon"] for event in events] == expected
    assert motewatch("replay", *arguments).out.count("+/-") == 40
    motewatch("report", *arguments, "-o", tmp_path / "room.html")
    assert "40 estimates" in (tmp_path / "room.html").read_text()


def test_only_verify_repeats_the_simulation_of_a_checked_design(
    design, motewatch, tmp_path, monkeypatch
):
    api.save(design, path := tmp_path / "room.json")
    calls = []
    monkeypatch.setattr(PositionRule, "_check_claims", lambda *arguments: calls.append(arguments))
    api.load(path)
    assert not calls
    motewatch("verify", path)
    assert len(calls) == 1


@pytest.mark.parametrize(
    "edit",
    [
        lambda rule: {"risk": 0.95 * rule.risk},
        lambda rule: {"risk_lower_bound": 1.05 * rule.risk_lower_bound},
        lambda rule: {"wider_radii": (rule.wider_radii[0], rule.wider_radii[0])},
        lambda rule: {"centres": rule.centres[::-1]},
        lambda rule: {"centres": rule.centres[1:]},
        lambda rule: {"sample_counts": (100,)},
        lambda rule: {"partners": (1, 2, 0, 3, 4, 5, 6, 7)},
        lambda rule: {"table": rule.table.model_copy(update={"atoms": ((0, 0, 0),)})},
    ],
)
def test_false_certificate_raises_promise_error(design, edit):
    with pytest.raises(PromiseError):
        design.rule.model_copy(update=edit(design.rule)).certify_metrics(design.signal)


def test_survey_with_missing_readings_holds_on_new_positions():
    def generate_rows(seed, position_count):
        rng = np.random.default_rng(seed)
        positions = POSITIONS[rng.integers(len(POSITIONS), size=position_count)]
        shadowed = rng.normal(room.compute_mean_strengths(positions), 4)
        shadowed[rng.random(shadowed.shape) < 0.1] = np.nan
        readings = rng.normal(shadowed.repeat(4, axis=0), 1).round()
        readings[rng.random(readings.shape) < 0.15] = np.nan
        return np.column_stack([positions.repeat(4, axis=0), readings])

    model = {"family": "path_loss", "receivers": room.RECEIVERS, "height": room.HEIGHT_M}
    survey = {"recordings": [generate_rows(0, 150)], "known": [1, 2]}
    goal = {"epsilon": 5, "window": 4, "curve": [], "max_missing": 2}
    design = api.design(replace_tables(SPEC, sensor=None, model=model, survey=survey, goal=goal))
    rows = generate_rows(1, 500)
    assert 4 < np.mean(design.rule.model.sigma) < 5.5
    miss_fraction = room.measure_miss_fraction(design, rows[:, 2:], rows[::4, :2])
    assert 0 < miss_fraction < design.figures["risk"] < 0.4
    assert len(design.rule.radii) == 3


@pytest.mark.parametrize(
    ("tables", "error_key"),
    [
        ({"goal": {"risk": 0.1, "max_missing": 8}}, "goal.max_missing"),
        ({"goal": {"risk": 1e-5}}, "risk must be at least"),
        ({"model": SPEC["model"] | {"receivers": [*RECEIVERS_16, (1, 1)]}}, "at most 16"),
        ({"parameter": {"values": room.build_positions(0.7).tolist()}}, "at most 512"),
        ({"parameter": {"interval": [0, 5]}}, "dimension"),
    ],
)
def test_invalid_spec_raises_input_error(tables, error_key):
    with pytest.raises(InputError, match=error_key):
        api.design(SPEC | tables)


def test_board_reports_radius_for_missing_receivers(motewatch, virtual_board, tmp_path):
    example = Path(api.__file__).with_name("examples") / "room_estimator.toml"
    design = api.save(api.design(example), tmp_path / "room.json")
    rows = [[-60, -65, -75, -70, -72, -78]] * 5 + [[-60, None, -75, float("nan"), -72, -78]] * 5
    (tmp_path / "radio.py").write_text(
        f"nan = float('nan')\nrows = {rows}\n"
        "def read():\n    return rows.pop(0) if rows else None\n"
    )
    files = Bundle([design], Source(file=tmp_path / "radio.py")).build_files()
    board, store = virtual_board(files=files, speed=20), tmp_path / "events.db"
    for _ in range(30):
        motewatch("collect", "--port", board.port, "--db", store, "--seconds", 1)
        events = motewatch("events", "--db", store, "--json").objects
        if len(estimates := [event for event in events if "decision" in event]) == 2:
            break
    assert [(event["decision"], event["epsilon"]) for event in estimates] == [
        (event.decision, design.rule.radii[missing_count])
        for event, missing_count in zip(api.replay(design, rows), (0, 2), strict=True)
    ]


@pytest.mark.parametrize(
    ("sigma", "sensor_range", "message"),
    [(5, [-72, -9], "saturate at sensor.range"), (0.2, [-254, 0], "raise sensor.bits")],
)
def test_sensor_that_biases_the_window_mean_is_refused(sigma, sensor_range, message):
    spec = room.build_spec({"values": POSITIONS.tolist()}, epsilon=3, window=16)
    spec["model"] |= {"sigma": sigma, "whole_window": False}
    spec["sensor"] |= {"range": sensor_range, "bits": 7}
    with pytest.raises(InputError, match=message):
        api.design(spec)


def test_risk_holds_for_a_window_of_independent_readings():
    spec = room.build_spec({"values": POSITIONS.tolist()}, epsilon=2, window=8, max_missing=0)
    spec["model"] |= {"sigma": 5, "whole_window": False}
    design, rng = api.design(spec), np.random.default_rng(0)
    position = np.array(design.details["worst_parameter"])
    means = [
        design.rule.model.compute_mean(position[None], axis)[0]
        for axis in range(design.signal.axes)
    ]
    readings = rng.normal(means, 5, (8 * 20_000, len(means)))
    table = design.rule.to_position_table(design.signal)
    assert 0.85 < table.compute_miss_fraction(readings, position) / design.figures["risk"] < 1.03
