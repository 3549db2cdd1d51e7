"""A TCP proxy on loopback that drops or stalls its connections on request."""

import select
import socket
import threading
from contextlib import suppress
from typing import Self

from tools.mosquitto import HOST


class TcpFaultInjector:
    """Forwards `port` to `target_port`. While `is_stalled`, it reads nothing and closes nothing."""

    def __init__(self, target_port: int) -> None:
        self._target_port = target_port
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        self.connection_count = 0
        self.is_stalled = False
        self._peers: dict[socket.socket, socket.socket] = {}
        self._drop_requested, self._stop_requested = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._forward_bytes, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop_requested.set()
        self._thread.join()
        for open_socket in (self._listener, *self._peers):
            open_socket.close()

    def drop_connections(self) -> None:
        """Close every connection, and discard the bytes in transit."""
        self._drop_requested.set()

    def _forward_bytes(self) -> None:
        while not self._stop_requested.is_set():
            if self._drop_requested.is_set():
                self._drop_requested.clear()
                while self._peers:
                    self._peers.popitem()[0].close()
            sources = [self._listener, *([] if self.is_stalled else self._peers)]
            for source in select.select(sources, [], [], 0.02)[0]:
                if source is self._listener:
                    self._accept_connection()
                elif source in self._peers and not self._forward_chunk(source):
                    peer = self._peers.pop(source)
                    self._peers.pop(peer).close()
                    peer.close()

    def _accept_connection(self) -> None:
        client = self._listener.accept()[0]
        self.connection_count += 1
        try:
            server = socket.create_connection((HOST, self._target_port))
        except OSError:
            client.close()
            return
        for tcp_socket in (client, server):
            tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._peers |= {client: server, server: client}

    def _forward_chunk(self, source: socket.socket) -> bool:
        with suppress(OSError):
            if data := source.recv(1 << 16):
                self._peers[source].sendall(data)
                return True
        return False
