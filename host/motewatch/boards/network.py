"""The settings and files that make a board a Wi-Fi node."""

import base64
import json
import re
import socket
import ssl
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from motewatch.boards.bundle import Bundle
from motewatch.boards.firmware import NETWORK_FILE, SLEEP_FILE, Files, compute_digest
from motewatch.collector.store_index import load_node_name
from motewatch.collector.topics import build_node_announcements, escape_topic_level
from motewatch.common.errors import InputError
from motewatch.transport.mqtt_settings import BrokerSettings
from motewatch.transport.node_keys import NodeKey

PASSWORD_VARIABLE = "MOTEWATCH_WIFI_PASSWORD"
TIME_SERVER = "pool.ntp.org"
KEEPALIVE_S = 20
MAX_SSID_BYTES = 32
MAX_LOGIN_BYTES = 512
MAX_CERTIFICATE_COUNT = 4  # each takes about 3 KiB of the board's heap
CONNECT_TIMEOUT_S = 10
# The GPIO numbers on ADC1. ADC2 cannot be read while Wi-Fi is on. Later chips have no ADC2.
ADC1_PINS = {
    "ESP32": range(32, 40),
    "ESP32S2": range(1, 11),
    "ESP32S3": range(1, 11),
    "ESP32C3": range(5),
}


class AdcConflictError(InputError):
    """An ESP32's sensor pin cannot be read while Wi-Fi is on."""


@dataclass(frozen=True)
class NetworkSettings:
    """A Wi-Fi network and a broker. An empty `password` joins an open network.

    Attributes:
        certificates: The authorities that the node trusts, in DER; see `load_certificates`.
        time_server: An SNTP server, for certificate dates and the times of published events.
        keepalive_s: The node reconnects after this long without a byte from the broker.
    """

    ssid: str
    password: str = field(repr=False)
    broker: BrokerSettings
    certificates: Sequence[bytes] = field(default=(), repr=False)
    time_server: str = TIME_SERVER
    keepalive_s: int = KEEPALIVE_S

    def __post_init__(self) -> None:
        texts = self.ssid, self.password, self.broker.username or "", self.broker.password or ""
        try:
            ssid_bytes, password_bytes, *login_bytes = (len(text.encode()) for text in texts)
        except UnicodeError:  # its message would quote the text
            raise InputError("the SSID, the user name and the passwords must be UTF-8") from None
        if not 0 < ssid_bytes <= MAX_SSID_BYTES:
            raise InputError(f"an SSID has 1 to {MAX_SSID_BYTES} bytes, got {ssid_bytes}")
        if password_bytes and not 8 <= password_bytes <= 64:
            raise InputError("a Wi-Fi password has 8 to 64 bytes, or none for an open network")
        if max(login_bytes) > MAX_LOGIN_BYTES:
            raise InputError(f"the broker's user name and password take {MAX_LOGIN_BYTES} bytes")
        for host in (self.broker.host, self.time_server):
            if not re.fullmatch(r"(?=.{1,253}$)[\w-]{1,63}(\.[\w-]{1,63})*", host, re.ASCII):
                raise InputError(f"a board needs a host name or an IPv4 address, got {host!r}")
        if bool(self.broker.tls) != bool(self.certificates):
            raise InputError("certificates must be given for mqtts://, and only for it")


def load_certificates(broker: BrokerSettings, ca_file: Path | None) -> list[bytes]:
    """Return the authorities that a node must trust for `broker`, in DER.

    A board has no room for a system's trust store. So without `ca_file`, or with a large bundle,
    this computer verifies the broker, and the node gets the root of that chain.
    """
    if not broker.tls:
        return []
    if ca_file:
        pattern = f"{ssl.PEM_HEADER}(.*?){ssl.PEM_FOOTER}".encode()
        blocks = re.findall(pattern, ca_file.read_bytes(), re.DOTALL)
        if 0 < len(blocks) <= MAX_CERTIFICATE_COUNT:
            return [base64.b64decode(block) for block in blocks]
    try:
        with (
            socket.create_connection((broker.host, broker.port), CONNECT_TIMEOUT_S) as tcp_socket,
            broker.tls.wrap_socket(tcp_socket, server_hostname=broker.host) as tls_socket,
        ):
            return [tls_socket.get_verified_chain()[-1]]
    except OSError as error:
        step = "TLS" if isinstance(error, ssl.SSLError) else "address"
        raise InputError(
            f"{broker}: {step}: this computer cannot verify the broker ({error})."
            " Give its certificate authority with --mqtt-ca"
        ) from None


def check_adc_pins(chip: str, bundle: Bundle) -> None:
    """Raise AdcConflictError for a pin off ADC1. `chip` is `sys.implementation._machine`."""
    name = chip.replace("-", "").rpartition(" ")[2]
    match = re.match(r"ESP32(?:[SCHP]\d+)?", name)
    adc1_pins = ADC1_PINS.get(match[0]) if match else None
    for pin in (pin for signal in bundle.signals for pin in signal.source.adc_pins):
        if adc1_pins and pin not in adc1_pins:
            raise AdcConflictError(
                f"pin {pin} is not on the {name}'s ADC1, and ADC2 cannot be read while Wi-Fi is on:"
                f" move the sensor to a pin from {adc1_pins[0]} to {adc1_pins[-1]}, and give --pin"
            )


def compute_sensor_digests(bundle: Bundle) -> dict[str, str]:
    """Return the digest of each of the user's code files, by its path on the board."""
    files = bundle.own_files
    data_names = "image.bin", SLEEP_FILE
    return {name: compute_digest(files[name]) for name in files if name not in data_names}


def build_network_files(
    network: NetworkSettings, bundle: Bundle, node_id: str, node_key: NodeKey
) -> Files:
    """Return the files that a Wi-Fi node needs beside the bundle's. They hold its secrets."""
    broker = network.broker
    sensors = [sampler["sensor"] for sampler in bundle.contents["samplers"]]
    settings = {
        "ssid": network.ssid,
        "wifi_password": network.password,
        "host": broker.host,
        "port": broker.port,
        "prefix": broker.prefix,
        "birth_topic": broker.discovery_prefix and f"{broker.discovery_prefix}/status",
        "login": list(filter(None, (broker.username, broker.password))),
        "certificates": [base64.b64encode(der).decode() for der in network.certificates],
        "keepalive_s": network.keepalive_s,
        "time_server": network.time_server,
        "flash_time": int(time.time()),
        "key": node_key.key,
        "sensor_modules": [sensor["module"] for sensor in sensors if sensor.get("module")],
    }
    image_crc = bundle.own_files["image.bin"][-4:].hex()
    return {
        # MicroPython's parser does not join the escapes of a surrogate pair.
        NETWORK_FILE: json.dumps(settings, ensure_ascii=False).encode(),
        f"announcements_{image_crc}": build_announcements(
            broker.prefix, broker.discovery_prefix, bundle, node_id, node_key.design_names
        ),
    }


def build_announcements(
    prefix: str, discovery_prefix: str, bundle: Bundle, node_id: str, previous_names: Sequence[str]
) -> bytes:
    """Return a JSON line of the designs' topic levels, then the packets to send at each connect."""
    messages = build_node_announcements(
        prefix,
        discovery_prefix,
        node_id,
        bundle.designs,
        previous_names,
        load_node_name(node_id),
        bundle.sleep.check_in_interval_s if bundle.sleep else 0,
    )
    levels = json.dumps([escape_topic_level(name) for name in bundle.design_hashes]).encode()
    return (
        levels
        + b"\n"
        + b"".join(map(_encode_retained_message, messages, messages.values(), strict=True))
    )


def _encode_retained_message(topic: str, payload: str) -> bytes:
    """Return an MQTT 5 PUBLISH packet at QoS 0, with no properties."""
    body = struct.pack(">H", len(topic.encode())) + f"{topic}\0{payload}".encode()
    header, length = bytearray(b"\x31"), len(body)
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes(header) + bytes([length]) + body
