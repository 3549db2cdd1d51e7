import pytest

from motewatch.transport import serial_ports
from tests.runtimes.plugin import require_runtime
from tools.mosquitto import Mosquitto, Subscriber, find_mosquitto


@pytest.fixture(autouse=True)
def usb_ports(monkeypatch):
    """The USB ports that the collector sees, in place of this machine's."""
    listed = []
    monkeypatch.delenv(serial_ports.PORT_VARIABLE, raising=False)
    monkeypatch.setattr(serial_ports, "list_ports", lambda: list(listed))
    return listed


@pytest.fixture
def db(tmp_path):
    return tmp_path / "events.db"


@pytest.fixture
def create_board(tmp_path):
    pytest.importorskip("termios", reason="these boards sit behind a pty")
    from tests.collector.fake_board import FakeBoard

    boards = []

    def create(node="pico", designs=("pump",)):
        boards.append(FakeBoard(tmp_path / f"tty{len(boards)}", node, designs))
        return boards[-1]

    yield create
    for board in boards:
        board.unplug()


@pytest.fixture
def board(create_board):
    return create_board()


@pytest.fixture
def create_broker(tmp_path):
    require_runtime(find_mosquitto)
    return lambda *settings: Mosquitto(tmp_path, *settings)


@pytest.fixture
def broker(create_broker):
    with create_broker() as running:
        yield running


@pytest.fixture
def subscriber(broker):
    with Subscriber(broker) as listening:
        yield listening
