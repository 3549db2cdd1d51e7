"""A real MQTT broker on loopback, and a subscriber to it, for the tests and the soak."""

import getpass
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from motewatch.boards.virtual.interpreter import get_conda_prefix

HOST = "127.0.0.1"
START_TIMEOUT_S = 20


def find_mosquitto() -> Path:
    """Return the `mosquitto` on the PATH, or else conda-forge's, which is fetched once."""
    return Path(shutil.which("mosquitto") or get_conda_prefix("mosquitto", "2") / "sbin/mosquitto")


class Mosquitto:
    """Persists sessions in `directory` across restarts. `settings` extends its configuration."""

    def __init__(self, directory: Path, settings: str = "allow_anonymous true") -> None:
        with socket.create_server((HOST, 0)) as listener:
            self.port: int = listener.getsockname()[1]
        self.url = f"mqtt://{HOST}:{self.port}"
        self._config_path = directory / "mosquitto.conf"
        self._config_path.write_text(
            f"user {getpass.getuser()}\npersistence true\npersistence_location {directory}/\n"
            f"max_queued_messages 1000000\nset_tcp_nodelay true\n"
            f"log_dest file {directory}/mosquitto.log\n"
            f"listener {self.port} {HOST}\n{settings}\n"
        )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        self._process = subprocess.Popen(
            [find_mosquitto(), "-c", self._config_path], stderr=subprocess.DEVNULL
        )
        deadline = time.monotonic() + START_TIMEOUT_S
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection((HOST, self.port)).close()
                return
            except ConnectionRefusedError:
                time.sleep(0.01)
        self.stop()
        raise RuntimeError(f"Mosquitto did not start; see its log in {self._config_path.parent}")

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()

    def kill(self) -> None:
        """End it without saving anything, or publishing any will."""
        self._process.kill()
        self._process.wait()


def create_certificates(directory: Path, server_name: str) -> str:
    """Write ca.pem, a server certificate that it signs, and the unrelated other_ca.pem.

    `server_name` is like "DNS:localhost". Returns the settings that make Mosquitto serve TLS.
    """
    request = "req -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    (directory / "server.ext").write_text(f"subjectAltName={server_name}")
    for arguments in (
        f"{request} -x509 -subj /CN=ca -keyout ca.key -out ca.pem",
        f"{request} -x509 -subj /CN=ca -keyout other_ca.key -out other_ca.pem",
        f"{request} -subj /CN=broker -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -extfile server.ext -out server.pem",
    ):
        command = ["openssl", *arguments.split()]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return f"keyfile {directory}/server.key\ncertfile {directory}/server.pem"


class Subscriber:
    """Subscribes to every topic, in a persistent session that survives reconnection."""

    def __init__(self, broker: Mosquitto, name: str = "subscriber") -> None:
        self.messages: list[tuple[str, str]] = []
        self.client = client = Client(CallbackAPIVersion.VERSION2, name, clean_session=False)
        subscribed = threading.Event()
        client.on_subscribe = lambda *details: subscribed.set()
        client.on_message = self._handle_message
        client.reconnect_delay_set(1, 1)
        client.connect(HOST, broker.port)
        client.subscribe("#", qos=1)
        client.loop_start()
        if not subscribed.wait(START_TIMEOUT_S):
            raise RuntimeError("the broker did not confirm the subscription")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.client.disconnect()
        self.client.loop_stop()

    def get_payloads(self, topic_suffix: str) -> list[str]:
        return [payload for topic, payload in self.messages[:] if topic.endswith(topic_suffix)]

    def _handle_message(self, client: Client, data: Any, message: MQTTMessage) -> None:
        self.messages.append((message.topic, message.payload.decode()))
