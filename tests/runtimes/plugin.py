"""Fixtures for real MicroPython. An unavailable runtime skips its tests, except in CI."""

import math
import os
from contextlib import ExitStack

import pytest

from motewatch.boards.virtual import VirtualBoard
from motewatch.boards.virtual.interpreter import ProgramUnavailableError, find_micropython
from tools.harness.interpreters import load_unix_port, load_wasm_port
from tools.harness.rp2040.board import EmulatedPico

VIRTUAL_BOARD_SKIP_REASON = "waits for a virtual board; pass --virtual-boards to run it"
BOARD_FIXTURES = {"virtual_board", "start_node"}
ALWAYS_RUN_FILES = ("test_flash.py", "test_v0_1_0.py", "test_virtual.py")
HOME_ASSISTANT_SKIP_REASON = (
    "installs Home Assistant (800 MB) and runs it for minutes; pass --home-assistant to run it"
)


def pytest_addoption(parser):
    parser.addoption("--rp2040", action="store_true", help="run the tests on an emulated RP2040")
    parser.addoption(
        "--virtual-boards", action="store_true", help="run every test that starts a virtual board"
    )
    parser.addoption(
        "--home-assistant", action="store_true", help="run the tests against Home Assistant"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "rp2040: needs the rp2 firmware; runs only with --rp2040")
    config.addinivalue_line("markers", "virtual_board: runs only with --virtual-boards")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    reason = "builds MicroPython's rp2 port and emulates it for minutes; pass --rp2040 to run it"
    for item in items:
        if "emulated_pico" in getattr(item, "fixturenames", ()):
            item.add_marker("rp2040")
        if item.get_closest_marker("rp2040") and not config.getoption("--rp2040"):
            item.add_marker(pytest.mark.skip(reason))
        uses_board_fixture = BOARD_FIXTURES.intersection(getattr(item, "fixturenames", ()))
        needs_board = uses_board_fixture or item.get_closest_marker("virtual_board")
        is_selected = config.getoption("--virtual-boards") or config.getoption("--home-assistant")
        if needs_board and not is_selected and item.path.name not in ALWAYS_RUN_FILES:
            item.add_marker(pytest.mark.skip(VIRTUAL_BOARD_SKIP_REASON))
        needs_home_assistant = "home_assistant" in getattr(item, "fixturenames", ())
        if needs_home_assistant and not config.getoption("--home-assistant"):
            item.add_marker(pytest.mark.skip(HOME_ASSISTANT_SKIP_REASON))


def require_runtime(fetch, *args):
    """Return `fetch(*args)`; if the program is unavailable, skip the test, or in CI fail it."""
    try:
        return fetch(*args)
    except ProgramUnavailableError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def micropython():
    """The path of the unix port."""
    return require_runtime(find_micropython)


@pytest.fixture(scope="session")
def unix():
    """The unix port: viper, 64-bit integers, double precision."""
    return require_runtime(load_unix_port)


@pytest.fixture(scope="session")
def wasm():
    """The WebAssembly port: a board's 31-bit integers and ticks, and no native emitter."""
    return require_runtime(load_wasm_port)


@pytest.fixture(params=["unix", "wasm"])  # a session scope would rebuild each module's fixtures
def interpreter(request):
    """Each of the two ports in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def virtual_board(micropython):
    """Starts a VirtualBoard, by default at full speed, and stops it after the test."""
    with ExitStack() as boards:

        def start_board(feed=None, speed=math.inf, files=None, **options):
            return boards.enter_context(VirtualBoard(feed, speed, files, micropython, **options))

        yield start_board


@pytest.fixture
def emulated_pico():
    """Starts an EmulatedPico with the given arguments, and stops it after the test."""
    with ExitStack() as boards:
        yield lambda *args, **options: boards.enter_context(EmulatedPico(*args, **options))
