"""Installs Home Assistant in the user's cache, starts it, and records its entities' states."""

import json
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from motewatch.boards.virtual.interpreter import install_cached
from tools.harness.packages import install_python_package, run_command

VERSION = "2026.12.4"
# What the manifests of its integrations `mqtt` and `hassio` require; `mqtt` imports the other.
_INTEGRATION_PACKAGES = ("paho-mqtt==2.1.0", "aiohasupervisor==0.11.0")
_UV_VERSION = "0.14"
TIMEOUT_S = 90


def install_home_assistant() -> Path:
    """Return the interpreter of Home Assistant's environment, which is created on first use."""

    def create_environment(directory: Path) -> None:
        uv_path = install_python_package("uv", _UV_VERSION) / "bin" / "uv"
        run_command(sys.executable, "-m", "venv", "--without-pip", directory)
        options = ("--no-cache", "--python", directory / "bin" / "python")
        packages = (f"homeassistant=={VERSION}", *_INTEGRATION_PACKAGES)
        run_command(uv_path, "pip", "install", *options, *packages)

    return install_cached(f"homeassistant-{VERSION}", create_environment) / "bin" / "python"


class EntityState(NamedTuple):
    """`state` is None once the entity has been removed."""

    entity_id: str
    state: str | None
    attributes: dict[str, Any]


class HomeAssistant:
    """A context manager. `directory` keeps the registries and restored states across restarts.

    Attributes:
        config_path: The configuration.yaml that the next `start` reads.
        service_calls: The data of each action that was run, over all runs.
        changes: Every state change, in order, over all runs.
        states: The current state of each entity, by id.
        warnings: The log messages of level WARNING or above.
    """

    def __init__(self, directory: Path, broker_port: int) -> None:
        script_path = Path(__file__).with_name("core_process.py")
        self._command = [install_home_assistant(), "-I", script_path, directory, str(broker_port)]
        directory.mkdir(exist_ok=True)
        self.config_path = directory / "configuration.yaml"
        self.config_path.touch()
        self.service_calls: list[dict[str, Any]] = []
        self.changes: list[EntityState] = []
        self.states: dict[str, EntityState] = {}
        self.warnings: list[str] = []
        self._updated = threading.Condition()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        self.states, self._is_started = {}, False
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._reader = threading.Thread(target=self._read_records, daemon=True)
        self._reader.start()
        try:
            self.wait_until(lambda: self._is_started)
        except TimeoutError:
            self._process.kill()
            raise

    def stop(self) -> None:
        """Shut down in order, which saves the states that the next run restores."""
        assert self._process.stdin
        self._process.stdin.close()
        try:
            self._process.wait(TIMEOUT_S)
        finally:
            self._process.kill()
        self._reader.join()

    def wait_until(self, condition: Callable[[], object], timeout_s: float = TIMEOUT_S) -> None:
        """Evaluate `condition` after each state change, or raise TimeoutError."""
        with self._updated:
            if not self._updated.wait_for(condition, timeout_s):
                states = {entity_id: item.state for entity_id, item in self.states.items()}
                raise TimeoutError(f"after {timeout_s} s: {states}; warnings: {self.warnings}")

    def wait_for_state(self, entity_id: str, expected: str | None) -> dict[str, Any]:
        """Wait until an entity has the state `expected`, and return its attributes."""
        self.wait_until(
            lambda: entity_id in self.states and self.states[entity_id].state == expected
        )
        return self.states[entity_id].attributes

    def get_events(self, entity_id: str) -> list[dict[str, Any]]:
        """Return the attributes of each event that an event entity has fired, over all runs."""
        # Such an entity's state is the time of its last event, so a restored one is a duplicate.
        events = {
            change.state: change.attributes
            for change in self.changes[:]
            if change.entity_id == entity_id and change.attributes.get("event_type")
        }
        return [attributes for state, attributes in events.items() if state != "unknown"]

    def _read_records(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for record in map(json.loads, lines):
                with self._updated:
                    if "entity_id" in record:
                        self.changes.append(EntityState(**record))
                        self.states[record["entity_id"]] = self.changes[-1]
                    elif "service_data" in record:
                        self.service_calls.append(record["service_data"])
                    elif "warning" in record:
                        self.warnings.append(f"{record['logger']}: {record['warning']}")
                    else:
                        self._is_started = True
                    self._updated.notify_all()


if __name__ == "__main__":
    print(install_home_assistant())
