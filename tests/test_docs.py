"""The manual's examples run, and its links resolve."""

import ast
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from motewatch import design, save
from tests.specs import LEVEL_ALARM

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
ALARM_SPEC = {"kind": "alarm", "goal": {"false_alarms": "1/1e6 samples"}}


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def list_pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if find_code_blocks(page, language)]


@pytest.mark.parametrize("page", list_pages_with("python"))
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(
        compile("\n".join(find_code_blocks(page, "python")), page.name, "exec"),
        {"__name__": "example"},
    )


def list_specs(predicate):
    """Return the manual's TOML blocks that satisfy `predicate`, parsed, as test parameters."""
    return [
        pytest.param(spec, id=f"{page.name}-{index}")
        for page in PAGES
        for index, spec in enumerate(map(tomllib.loads, find_code_blocks(page, "toml")))
        if predicate(spec)
    ]


def is_moment_class(spec):
    return "kind" not in spec and "normal" in spec


@pytest.mark.parametrize("spec", list_specs(lambda spec: "kind" in spec))
def test_complete_spec_designs_and_verifies(spec, tmp_path, monkeypatch, motewatch):
    monkeypatch.chdir(tmp_path)
    motewatch("examples", ".")
    result = design(spec)
    assert result.kind == spec["kind"]
    assert result.verify().figures["table_bytes"] > 0


@pytest.mark.parametrize("fragment", list_specs(lambda spec: spec.keys() == {"choices"}))
def test_choices_fragment_overrides_the_design(fragment):
    rng = np.random.default_rng(0)
    result = design(
        ALARM_SPEC
        | {"normal": {"recordings": [rng.normal(0, 0.005, 20_000)]}}
        | {"fault": {"recordings": [rng.normal(0, 0.02, 4000)]}}
        | fragment
    )
    for key in ("front_end", "block"):
        assert result.details[key] == fragment["choices"][key]


@pytest.mark.parametrize("fragment", list_specs(lambda spec: spec.keys() == {"logs"}))
def test_logs_fragment_reads_labelled_logs(fragment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logs, rng = fragment["logs"], np.random.default_rng(0)
    labels = np.repeat([0, 1], [3000, 500])
    for name in logs["labelled"]:
        rows = np.column_stack([rng.normal(4 * labels, 1), labels])
        header = f"{logs['column']},{logs['label']}"
        np.savetxt(name, rows, ("%.2f", "%d"), ",", header=header, comments="")
    assert design(ALARM_SPEC | fragment).details["delay"] < 20


@pytest.mark.parametrize("fragment", list_specs(is_moment_class))
def test_moment_class_fragment_designs_an_alarm(fragment):
    assert design(ALARM_SPEC | fragment).figures["samples_between_false_alarms"] >= 1e6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_page_and_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


LIBRARY_GUIDE_PRELUDE = """
import sys
samples = iter([0.2] * 200 + [0.8] * 200)
def read_sensor():
    return next(samples, None) or sys.exit("the relay was not switched off")
def wait_for_next_sample():
    pass
class relay:
    off = sys.exit
"""


def test_library_guide_switches_relay_off_with_exported_files(motewatch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / "library.md"
    save(design(LEVEL_ALARM), "pump.json")
    export, copy = map(shlex.split, find_code_blocks(page, "sh")[0].splitlines())
    assert motewatch(*export[1:]).status == 0
    for path in map(Path, copy[3:-1]):  # the sources of `mpremote cp -r SOURCE... :`
        path.copy_into(tmp_path)
    program = LIBRARY_GUIDE_PRELUDE + find_code_blocks(page, "py")[0]
    stdout = subprocess.check_output([sys.executable, "-S", "-E", "-c", program], text=True)
    assert ast.literal_eval(stdout)["decision"] == "alarm"


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_tutorial_commands_run_against_virtual_board(
    page, micropython, motewatch, tmp_path, monkeypatch
):
    """The first minute of the feed, which `record` reads, is normal. Then the mean falls."""
    means = np.repeat([30_000, 20_000], [7000, 1000])
    np.savetxt(tmp_path / "feed.csv", np.random.default_rng(0).normal(means, 200), "%.0f")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(micropython.parent), prepend=os.pathsep)
    simulate = [sys.executable, *shlex.split("-m motewatch simulate --feed feed.csv --speed max")]
    results = {}
    with subprocess.Popen(simulate, text=True, stdout=subprocess.PIPE) as board:
        try:
            monkeypatch.setenv("MOTEWATCH_PORT", board.stdout.readline().strip())
            for line in "".join(find_code_blocks(ROOT / page, "sh")).splitlines():
                if line.startswith("motewatch "):
                    _, command, *arguments = shlex.split(line)
                    results[command] = motewatch(command, *arguments)
                    assert results[command].status == 0, results[command].err
        finally:
            board.terminate()
    assert re.search(r"7,00\d  alarm \(fall\): value is lower than normal", results["collect"].out)
