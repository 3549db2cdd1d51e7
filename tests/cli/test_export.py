import csv

import motewatch as api
from motewatch.collector.api import collect_one
from tests.formats.test_v0_1_0 import BOARD_FILES
from tests.specs import LEVEL_ALARM, SENSOR


def test_the_files_for_a_board_run_on_one(motewatch, virtual_board, tmp_path):
    design, output_directory = tmp_path / "level.json", tmp_path / "files"
    api.save(api.design(LEVEL_ALARM), design)
    output_directory.mkdir()
    (output_directory / "main.py").write_bytes(BOARD_FILES["main.py"])
    for _ in range(2):  # overwrites an export of 0.1.0, and then its own
        assert motewatch("export", design, "--format", "board", "-o", output_directory).status == 0
    files = {
        path.relative_to(output_directory).as_posix(): path.read_bytes()
        for path in output_directory.rglob("*.*")
    }
    board = virtual_board([0.2, 0.21] * 50 + [0.6, 0.61] * 50, files=files)
    events = collect_one(board.port, tmp_path / "e.db", lambda node: node.sample >= 200, 60)
    assert [event.decision for event in events if event.decision] == ["alarm"]

    (output_directory / "main.py").write_text("print('mine')")
    assert (
        "would be overwritten"
        in motewatch("export", design, "--format", "board", "-o", output_directory).err
    )
    assert (output_directory / "main.py").read_text() == "print('mine')"


def test_a_name_stays_text_in_a_spreadsheet(motewatch, tmp_path):
    hypotheses = [{"name": "=1+1", "values": [0.2]}, {"name": "high", "values": [0.8]}]
    model = {"family": "normal", "sigma": 0.1}
    spec = {"kind": "classifier", "sensor": SENSOR, "model": model, "hypothesis": hypotheses}
    api.save(api.design(spec), tmp_path / "d.json")
    motewatch("export", tmp_path / "d.json", "--format", "csv", "-o", tmp_path / "d.csv")
    with (tmp_path / "d.csv").open() as file:
        assert {row["decision"] for row in csv.DictReader(file)} == {"'=1+1", "high"}
