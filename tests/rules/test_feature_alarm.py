import json

import numpy as np
import pytest
from scipy.optimize import linprog

import motewatch
from motewatch.rules.feature_alarm import compute_max_mean_ratio
from motewatch_core.feature_alarm import THRESHOLD
from tests.specs import build_recordings_spec


@pytest.fixture(scope="module")
def design():
    return motewatch.design(build_recordings_spec([np.random.default_rng(0).normal(size=1000)]))


def test_certificate_equals_a_linear_program_over_the_class(design):
    for chart in design.rule.charts:
        ratios = np.exp(np.array(chart.scores) * chart.threshold_nats / THRESHOLD)
        is_beyond = np.arange(len(ratios)) > np.arange(len(chart.tail_bounds))[:, None]
        is_beyond = is_beyond if chart.is_upper else ~is_beyond
        result = linprog(-ratios, is_beyond, chart.tail_bounds, np.ones((1, len(ratios))), [1])
        assert compute_max_mean_ratio(chart) == pytest.approx(-result.fun)
        assert -result.fun <= 1


def raise_scores(rule):
    rule["charts"][0]["scores"] = [score + 500 for score in rule["charts"][0]["scores"]]


@pytest.mark.parametrize(
    ("edit", "error_type"),
    [
        (raise_scores, motewatch.PromiseError),
        (lambda rule: rule["charts"][0]["scores"].reverse(), motewatch.PromiseError),
        (lambda rule: rule["extractors"][0].update(channel=1), motewatch.PromiseError),
        (lambda rule: rule["charts"][0].update(feature=999), motewatch.InputError),
        (lambda rule: rule["extractors"][1].update(sources=[5]), motewatch.InputError),
        (lambda rule: rule["charts"].reverse(), motewatch.InputError),
    ],
)
def test_invalid_rule_is_rejected_by_its_certificate_or_its_bounds(
    design, tmp_path, edit, error_type
):
    path = tmp_path / "design.json"
    motewatch.save(design, path)
    assert motewatch.load(path).rule == design.rule
    data = json.loads(path.read_text())
    edit(data["rule"])
    path.write_text(json.dumps(data))
    with pytest.raises(error_type) as error:
        motewatch.load(path)
    assert "seal" not in str(error.value)
