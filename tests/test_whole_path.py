"""Public recordings, from design to a flashed virtual board to the store."""

import numpy as np
import pytest

from motewatch import read_log
from motewatch.collector.api import collect_one


@pytest.mark.parametrize("with_fault", [True, False])
def test_board_decisions_equal_replay(motewatch, shared, virtual_board, tmp_path, with_fault):
    ble, design, log = shared / "data" / "ble", tmp_path / "beacon.json", tmp_path / "walk.npy"
    flags = ["--normal", *(ble / "2019" / "near").iterdir(), "--column", 4, "--rate", 2]
    flags += ["--fault", *(ble / "2019" / "far").iterdir()] if with_fault else []
    assert motewatch("design", *flags, "--false-alarms", "1/1e6 samples", "-o", design).status == 0
    near, far = (sorted((ble / "2020" / side).iterdir()) for side in ("near", "far"))
    paths = [path for pair in zip(near, far, strict=False) for path in pair] + near[-1:]
    readings = np.concatenate([read_log(path, [4]).values for path in paths])
    np.save(log, readings)
    (tmp_path / "radio.py").write_text("def read():\n    return None\n")

    board = virtual_board(readings)
    flashed = motewatch("flash", design, "--port", board.port, "--sensor", tmp_path / "radio.py")
    assert flashed.status == 0
    store = tmp_path / "events.db"
    list(collect_one(board.port, store, lambda node: node.sample >= len(readings), 120))

    def list_decisions(result):
        return [
            (event["sample"], event["decision"]) for event in result.objects if "decision" in event
        ]

    replayed = list_decisions(motewatch("replay", design, log, "--json"))
    assert list_decisions(motewatch("events", "--db", store, "--json")) == replayed
    assert len(replayed) >= 10
