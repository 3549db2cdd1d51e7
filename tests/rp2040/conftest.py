import pytest

from motewatch.boards import flashing, repl


@pytest.fixture(autouse=True)
def extend_timeouts(monkeypatch):
    """The host's timeouts are wall-clock time, and the emulator is slower than a board."""
    monkeypatch.setattr(repl, "READ_TIMEOUT_S", 2)  # must stay below the recorder's lease
    monkeypatch.setattr(repl, "PROMPT_TIMEOUT_S", 10)
    monkeypatch.setattr(repl, "RESPONSE_TIMEOUT_S", 300)
    monkeypatch.setattr(flashing, "START_TIMEOUT_S", 300)
