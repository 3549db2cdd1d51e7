"""The two ways from a virtual board to a broker, behind one interface."""

from contextlib import ExitStack, nullcontext

from motewatch.boards.flashing import flash
from motewatch.boards.remote_control import update_designs
from motewatch.boards.virtual import VirtualBoard
from motewatch.collector.api import Collector
from motewatch.transport.mqtt_settings import BrokerSettings
from tools.wifi_soak import build_wifi_files


class CollectorRoute:
    """A serial node and `collect --mqtt`. The node is unreachable while no collector runs."""

    def __init__(self, bundle, broker, directory):
        self.db = directory / "events.db"
        self._settings = BrokerSettings.from_url(broker.url, {})
        self.board = VirtualBoard(files=bundle.build_files())
        self._connection = ExitStack()

    def __enter__(self):
        self.board.__enter__()
        self.connect_node()
        return self

    def __exit__(self, *error):
        self.disconnect_node()
        self.board.__exit__(*error)

    def connect_node(self):
        collector = Collector(
            [self.board.port], self.db, broker=self._settings, heartbeat_interval_s=0.5
        )
        self._connection.enter_context(collector)

    def disconnect_node(self):
        self._connection.close()

    def replace_designs(self, bundle):
        self.disconnect_node()
        flash(self.board.port, bundle)
        self.connect_node()

    def start_collector(self):
        return nullcontext()


class WifiRoute:
    """A Wi-Fi node and no collector. The node is unreachable while its access point is off."""

    def __init__(self, bundle, broker, directory):
        self._settings = BrokerSettings.from_url(broker.url, {})
        self.db = directory / "events.db"
        self.board = VirtualBoard()
        self.board.files = build_wifi_files(bundle, self.board.node, self._settings)

    def __enter__(self):
        self.board.__enter__()
        return self

    def __exit__(self, *error):
        self.board.__exit__(*error)

    def connect_node(self):
        self.board.set_wifi_outage(False)

    def disconnect_node(self):
        self.board.set_wifi_outage(True)

    def replace_designs(self, bundle):
        update_designs(self.board.node, bundle, self._settings)

    def start_collector(self):
        """Return a context in which a collector runs; only names need one on this route."""
        return Collector((), self.db, broker=self._settings, source_broker=self._settings)


ROUTES = {"collector": CollectorRoute, "wifi": WifiRoute}


def format_id(route, component, name):
    return f"{component}.motewatch_{route.board.node}_{name}"
