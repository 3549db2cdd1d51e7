"""An MQTT broker's address, credentials and TLS settings."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from motewatch.common.errors import InputError
from motewatch.transport.endpoint import ADDRESS_SCHEME

USERNAME_VARIABLE = "MOTEWATCH_MQTT_USERNAME"
PASSWORD_VARIABLE = "MOTEWATCH_MQTT_PASSWORD"
LOGIN_VARIABLES = USERNAME_VARIABLE, PASSWORD_VARIABLE
SOURCE_LOGIN_VARIABLES = "MOTEWATCH_FROM_MQTT_USERNAME", "MOTEWATCH_FROM_MQTT_PASSWORD"
_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_PREFIX_PATTERN = re.compile(r"[\w.-]{1,64}(/[\w.-]{1,64}){0,7}", re.ASCII)


@dataclass(frozen=True)
class BrokerSettings:
    host: str
    port: int
    prefix: str = "motewatch"
    discovery_prefix: str = "homeassistant"  # empty disables Home Assistant discovery
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    login_variables: tuple[str, str] = LOGIN_VARIABLES  # that hold `username` and `password`

    def __str__(self) -> str:
        return f"{self.host}:{self.port}/{self.prefix}"

    @property
    def address(self) -> str:
        """The `port` of the nodes that are collected through this broker and prefix."""
        return f"{ADDRESS_SCHEME}{self}"

    @property
    def login_remedy(self) -> str:
        """The end of the message for a login, subscription or publication that was rejected."""
        return f"check {', '.join(self.login_variables)} and that user's ACL"

    @classmethod
    def from_url(
        cls,
        url: str,
        environment: Mapping[str, str],
        ca_file: Path | None = None,
        discovery_prefix: str = "homeassistant",
        login_variables: tuple[str, str] = LOGIN_VARIABLES,
    ) -> Self:
        """Parse `url`, such as mqtts://host:8883/prefix, with credentials from `environment`.

        `ca_file` replaces the system's certificate authorities. Raises InputError, whose message
        never repeats the URL, because it may contain a secret.
        """
        username_variable, password_variable = login_variables
        if "@" in url:
            raise InputError(
                "other users can read a command line, so the broker's URL takes no user name or"
                f" password: put them in {username_variable} and {password_variable}"
            )
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            port = parts.port or _DEFAULT_PORTS[parts.scheme]
            host = (parts.hostname or "").encode("idna").decode()
            if parts.scheme not in _DEFAULT_PORTS or not host or parts.query or parts.fragment:
                raise ValueError
        except ValueError, KeyError:
            raise InputError(
                "the broker's URL must have the form mqtt://HOST[:PORT][/PREFIX],"
                " or mqtts:// for TLS"
            ) from None
        prefix = parts.path.strip("/") or cls.prefix
        for topic in (prefix, discovery_prefix):
            if topic and not _PREFIX_PATTERN.fullmatch(topic):
                raise InputError(f"a topic prefix takes letters, digits and _ . - /, got {topic!r}")
        if ca_file and parts.scheme != "mqtts":
            raise InputError("--mqtt-ca requires a URL that starts with mqtts://")
        username, password = (environment.get(name) or None for name in login_variables)
        if password and not username:
            raise InputError(f"{password_variable} is set, but {username_variable} is not")
        tls = _create_tls_context(ca_file) if parts.scheme == "mqtts" else None
        return cls(host, port, prefix, discovery_prefix, tls, username, password, login_variables)


def _create_tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Return a context that verifies the certificate chain and the host name."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(f"{ca_file}: no PEM certificate could be read: {error}") from None
    if ca_file:
        # Python 3.13 enables RFC 5280's strict profile, which rejects a CA without the keyUsage
        # extension. `openssl req -x509` creates such a CA by default.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
