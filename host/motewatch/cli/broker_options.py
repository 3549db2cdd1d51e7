"""Options of the commands that use an MQTT broker."""

import os
from argparse import Namespace, _ActionsContainer
from pathlib import Path
from typing import TYPE_CHECKING

from motewatch.common.errors import InputError

if TYPE_CHECKING:
    from motewatch.transport.mqtt_settings import BrokerSettings

URL_FORMAT = "mqtt://HOST[:PORT][/PREFIX]; mqtts:// is TLS"


def add_ca_option(group: _ActionsContainer) -> None:
    group.add_argument(
        "--mqtt-ca", type=Path, metavar="FILE", help="trust this CA instead of the system's"
    )


def add_discovery_option(group: _ActionsContainer) -> None:
    group.add_argument(
        "--discovery-prefix",
        default="homeassistant",
        metavar="TOPIC",
        help="Home Assistant's discovery prefix; '' disables discovery (default: %(default)s)",
    )


def parse_broker(url: str, args: Namespace) -> BrokerSettings:
    """Return the settings for `url`, with the login from the environment."""
    from motewatch.transport.mqtt_settings import BrokerSettings

    discovery_prefix = getattr(args, "discovery_prefix", "")
    return BrokerSettings.from_url(url, os.environ, args.mqtt_ca, discovery_prefix)


def parse_collector_brokers(args: Namespace) -> tuple[BrokerSettings | None, BrokerSettings | None]:
    """Return the settings of --mqtt and of --from-mqtt, with None for an absent option.

    Raises:
        InputError: A URL is invalid, or one password would be sent to two hosts.
    """
    urls = [url for url in (args.mqtt, args.from_mqtt) if url is not None]
    if not urls:
        if args.mqtt_ca:
            raise InputError("--mqtt-ca needs --mqtt or --from-mqtt")
        return None, None
    from motewatch.transport.mqtt_settings import (
        LOGIN_VARIABLES,
        SOURCE_LOGIN_VARIABLES,
        BrokerSettings,
    )

    tls_urls = [url for url in urls if url.lower().startswith("mqtts://")]

    def parse_url(url: str | None, variables: tuple[str, str]) -> BrokerSettings | None:
        if url is None:
            return None
        # With no TLS URL, `from_url` rejects --mqtt-ca.
        ca_file = args.mqtt_ca if url in tls_urls or not tls_urls else None
        return BrokerSettings.from_url(url, os.environ, ca_file, args.discovery_prefix, variables)

    has_own_login = any(name in os.environ for name in SOURCE_LOGIN_VARIABLES)
    broker = parse_url(args.mqtt, LOGIN_VARIABLES)
    source = parse_url(args.from_mqtt, SOURCE_LOGIN_VARIABLES if has_own_login else LOGIN_VARIABLES)
    if broker and source and source.password and not has_own_login and broker.host != source.host:
        raise InputError(
            f"{LOGIN_VARIABLES[1]} would be sent to both {broker.host} and {source.host}: put the"
            f" login for --from-mqtt in {' and '.join(SOURCE_LOGIN_VARIABLES)}, or set them to ''"
            " if it needs none"
        )
    return broker, source
