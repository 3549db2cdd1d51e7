import shutil
from functools import cache

import numpy as np
import pytest

import motewatch
from motewatch.boards.virtual.interpreter import ProgramUnavailableError
from tests.runtimes.plugin import require_runtime

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")
SENSOR = {"pin": 26, "bits": 8, "range": [-4, 8], "rate_hz": 10}
NORMAL = {"moments": {"x": {"min": -0.1, "max": 0.1}, "x^2": {"max": 0.4}}}
FAULT = {"moments": {"x": {"min": 2.5}, "(x - 3)^2": {"max": 0.5}}}
DETECTION_SPEC = {"sensor": SENSOR, "normal": NORMAL, "goal": {"false_alarms": "1/day"}}
WINDOW = {"kind": "test", "goal": {"window": 20, "false_alarm_probability": 1e-6}}
MODEL = {"sensor": SENSOR, "model": {"family": "normal", "sigma": 0.5}}
HYPOTHESES = [{"name": "idle", "interval": [-1, 0]}, {"name": "busy", "values": [2.5, 3]}]
ESTIMATE = {"kind": "estimator", "goal": {"epsilon": 0.8}}
COUNTS = {"sensor": {}, "model": {"family": "binomial", "trials": 2}, "goal": {"epsilon": 0.1}}
NOISE = np.random.default_rng(0).normal(0, 0.5, 6000)
SPECS = {
    "alarm": DETECTION_SPEC | {"kind": "alarm", "fault": FAULT},
    "any change": DETECTION_SPEC | {"kind": "alarm"},
    "monitor": DETECTION_SPEC | {"kind": "monitor"},
    "test": DETECTION_SPEC | WINDOW | {"fault": FAULT},
    "universal test": DETECTION_SPEC | WINDOW,
    "classifier": MODEL | {"kind": "classifier", "hypothesis": HYPOTHESES},
    "estimator": MODEL | ESTIMATE | {"parameter": {"interval": [0, 3], "unit": "m"}},
    "randomised": MODEL | ESTIMATE | COUNTS | {"parameter": {"values": [0.1, 0.5, 0.9]}},
    "labelled": {
        "kind": "classifier",
        "goal": {"window": 16},
        "hypothesis": [
            {"name": "calm", "recordings": [NOISE[:3000]]},
            {"name": "rough", "recordings": [2 * NOISE[3000:]]},
        ],
    },
    "recorded": {
        "kind": "alarm",
        "normal": {"recordings": [NOISE[:5000]]},
        "fault": {"recordings": [3 + NOISE[5000:]]},
        "goal": {"false_alarms": "1/1e6 samples"},
    },
}


@pytest.fixture(scope="session")
def designs():
    """A function that returns the design for a key of SPECS."""
    return cache(lambda name: motewatch.design(SPECS[name]))


@pytest.fixture(params=SPECS)
def any_design(request, designs):
    return designs(request.param)


@pytest.fixture
def readings():
    """Normal noise, with a fault in rows 1000 to 1399."""
    values = np.random.default_rng(1).normal(0, 0.5, 3000)
    values[1000:1400] += 3
    return values


def _find_chromium():
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        raise ProgramUnavailableError("reports are tested in Chromium, which is not on the PATH")
    return path


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = require_runtime(_find_chromium)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser):
    """A function that opens a page. Any request, dialog or console message fails the test."""
    # Bypass the Content-Security-Policy, so that unescaped markup would have a visible effect.
    context, violations = browser.new_context(bypass_csp=True, offline=True), []

    def load_page(path, width=1100):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on(
            "request",
            lambda request: request.url == path.as_uri() or violations.append(request.url),
        )
        page.on("dialog", lambda dialog: (violations.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: violations.append(message.text))
        page.goto(path.as_uri())
        return page

    yield load_page
    context.close()
    assert not violations
