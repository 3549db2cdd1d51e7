"""Runs Home Assistant's core with MQTT and what configuration.yaml lists, until input ends.

    python core_process.py CONFIG_DIRECTORY BROKER_PORT

Prints a JSON line for each state change, service call and warning. This runs in Home Assistant's
own environment, and uses its internals, so it is tied to the version in `instance.py`.
"""

import asyncio
import json
import logging
import sys
from types import MappingProxyType
from typing import Any

from homeassistant import bootstrap, config, config_entries, core, loader
from homeassistant.const import EVENT_CALL_SERVICE, EVENT_STATE_CHANGED
from homeassistant.setup import async_setup_component

LOOPBACK_HOST = "127.0.0.1"


def reject_remote_hosts(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook that keeps Home Assistant from contacting anything but loopback."""
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    if host != LOOPBACK_HOST:
        raise PermissionError(f"{event}: host must be {LOOPBACK_HOST}, got {host}")


def print_record(**fields: object) -> None:
    sys.stdout.write(json.dumps(fields, default=str) + "\n")
    sys.stdout.flush()


class RecordHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_record(logger=record.name, warning=self.format(record))


@core.callback
def print_state_change(event: core.Event) -> None:
    state = event.data["new_state"]
    print_record(
        entity_id=event.data["entity_id"],
        state=state and state.state,
        attributes=dict(state.attributes) if state else {},
    )


@core.callback
def print_service_call(event: core.Event) -> None:
    print_record(service_data=dict(event.data["service_data"]))


async def run_core(config_directory: str, broker_port: int) -> None:
    hass = core.HomeAssistant(config_directory)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.config.components.update(("http", "file_upload"))  # dependencies that would open a server
    hass.bus.async_listen(EVENT_STATE_CHANGED, print_state_change)
    hass.bus.async_listen(EVENT_CALL_SERVICE, print_service_call)
    if not hass.config_entries.async_entries("mqtt"):
        entry = config_entries.ConfigEntry(
            domain="mqtt",
            title="broker",
            source="user",
            version=2,
            minor_version=1,
            unique_id=None,
            data={"broker": LOOPBACK_HOST, "port": broker_port, "protocol": "5"},
            options={},
            discovery_keys=MappingProxyType({}),
            subentries_data=None,
        )
        await hass.config_entries.async_add(entry)
    await async_setup_component(hass, "mqtt", {})
    configuration = await config.async_hass_config_yaml(hass)
    for domain in configuration:
        await async_setup_component(hass, domain, configuration)
    await hass.async_start()
    print_record(is_started=True)
    await asyncio.to_thread(sys.stdin.read)
    await hass.async_stop()


if __name__ == "__main__":
    sys.addaudithook(reject_remote_hosts)
    logging.basicConfig(level=logging.WARNING, handlers=[RecordHandler()])
    asyncio.run(run_core(sys.argv[1], int(sys.argv[2])))
