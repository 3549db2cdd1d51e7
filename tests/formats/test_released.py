"""What users stored with a release opens whole. These files are never made again; add new ones."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import motewatch as api

HERE = Path(__file__).parent
DECISIONS = json.loads((HERE / "decisions.json").read_text())


@pytest.mark.parametrize("name", DECISIONS)
def test_a_design_file_verifies_and_decides_as_it_did(name):
    k = np.arange(900)
    noise = k * 37 % 11 - 5
    readings = np.where(k // 300 == 1, 0.6 + noise / 30, 0.2 + noise / 300)
    made = api.replay(api.load(HERE / f"{name}.json"), readings)
    assert [[each.sample, each.decision] for each in made] == DECISIONS[name]


def test_a_store_lists_its_decisions(motewatch, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as store:
        store.executescript((HERE / "store_v1.sql").read_text())
    listed = motewatch("events", "--db", tmp_path / "old.db", "--json").objects
    decided = [[each["sample"], each["decision"]] for each in listed if "decision" in each]
    assert decided == DECISIONS["alarm_v1"]
