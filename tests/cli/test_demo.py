import re

import pytest

from motewatch.boards.virtual import interpreter as finder


@pytest.mark.parametrize("has_board", [True, False])
def test_demo_detects_fault_while_k_sigma_raises_false_alarms(
    motewatch, monkeypatch, request, tmp_path, has_board
):
    def raise_unavailable(log_warning):
        raise finder.ProgramUnavailableError("micropython is not on the PATH")

    if has_board:
        request.getfixturevalue("micropython")
    else:
        monkeypatch.setattr(finder, "find_micropython", raise_unavailable)
    monkeypatch.chdir(tmp_path)
    result = motewatch("demo")
    assert result.status == 0
    assert ("There is no virtual board" in result.out) != has_board
    assert re.findall(r"reading (\d+),\d+  (\w+)", result.out) == [("40", "alarm"), ("46", "clear")]
    assert int(re.search(r"sigma threshold +\S+ +(\d+)", result.out)[1]) > 10
    assert not list(tmp_path.iterdir())
