"""Design files: the reported table size, and the migration of format version 1."""

import json
from pathlib import Path

import pytest

import motewatch
from motewatch import InputError, PromiseError
from motewatch.playback.detector_config import build_detector_config

FORMATS = Path(__file__).parent / "formats"
RELEASED_PATHS = [
    path
    for path in sorted(FORMATS.rglob("*.json"))
    if path.read_text().startswith('{\n "motewatch_design": 1')
]


def measure_table_bytes(design):
    """Add up the table arrays in the configuration that a board receives."""
    step = build_detector_config(design)["step"]
    if "table" in step:
        return len(step["table"].tobytes())
    return sum(
        len(table["entries"].tobytes())
        + (4 * len(table["layout"][3:]) if table["kernels"] == "graded_kernels" else 0)
        for table in step["tables"] + step.get("clearing", [])
    )


def test_table_bytes_includes_clearing_tables():
    design = motewatch.design(Path(motewatch.__file__).parent / "examples" / "tank_alarm.toml")
    assert design.figures["table_bytes"] == measure_table_bytes(design)


@pytest.mark.parametrize("path", RELEASED_PATHS, ids=lambda path: path.stem)
def test_version_1_file_gets_true_size_and_survives_saving(path, tmp_path):
    design = motewatch.load(path)
    assert design.figures["table_bytes"] == measure_table_bytes(design)
    motewatch.save(design, tmp_path / path.name)
    assert json.loads((tmp_path / path.name).read_text())["motewatch_design"] == 2
    reloaded = motewatch.load(tmp_path / path.name)
    assert build_detector_config(reloaded) == build_detector_config(design)


@pytest.mark.parametrize(
    ("section", "key", "value", "error_key"),
    [
        ("signal", "rate_hz", 3, "seal"),
        ("signal", "recorded", [[0, 1]], "seal"),
        ("figures", "table_bytes", 1024, "figures.table_bytes"),
    ],
)
def test_migration_does_not_hide_an_edit(tmp_path, section, key, value, error_key):
    data = json.loads((FORMATS / "alarm_v1.json").read_text())
    data[section][key] = value
    (tmp_path / "edited.json").write_text(json.dumps(data))
    with pytest.raises(PromiseError, match=f": {error_key} "):
        motewatch.load(tmp_path / "edited.json")


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", '{"motewatch_design": 3}', '{"motewatch_design": [1]}', "[" * 100_000],
    ids=lambda text: text[:30],
)
def test_other_file_raises_input_error(tmp_path, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(InputError, match=r"other\.json"):
        motewatch.load(tmp_path / "other.json")


@pytest.mark.parametrize("version", ["1", 0, -1, 1.5, True, [1], 3])
def test_only_a_later_version_number_asks_for_an_upgrade(tmp_path, version):
    data = json.loads((FORMATS / "alarm_v1.json").read_text()) | {"motewatch_design": version}
    (tmp_path / "d.json").write_text(json.dumps(data))
    with pytest.raises(InputError, match="newer" if version == 3 else "motewatch_design must be"):
        motewatch.load(tmp_path / "d.json")


@pytest.mark.parametrize(
    ("kind", "rule", "error_key"),
    [("siren", {}, "kind"), ("alarm", {"type": "siren"}, "rule: type"), ("alarm", [], "rule")],
)
def test_unknown_rule_raises_input_error(tmp_path, kind, rule, error_key):
    (tmp_path / "d.json").write_text(
        json.dumps({"motewatch_design": 2, "kind": kind, "rule": rule})
    )
    with pytest.raises(InputError, match=f"d.json: {error_key}: "):
        motewatch.load(tmp_path / "d.json")
