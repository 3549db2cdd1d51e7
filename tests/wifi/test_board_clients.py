"""The board's DNS, SNTP and MQTT clients on MicroPython, against local servers and fake sockets."""

import socket
import struct
import threading

import pytest

from tools.mosquitto import HOST

RUN_QUERY = """
import time
from motewatch_node import wifi_services as services
services.DNS_PORT = services.NTP_PORT = {port}
services.MULTICAST_DNS = "127.0.0.1", {port}
steps = services.{call}
try:
    while True:
        next(steps)
        time.sleep_ms(1)
except StopIteration as stop:
    print(stop.value)
except OSError:
    print("OSError")
"""


@pytest.fixture
def run_query(unix, stack):
    """Runs a call against a UDP server that sends each of `build_responses(request)`."""

    def run_call(call, build_responses):
        server = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        server.bind((HOST, 0))

        def respond():
            server.recvfrom(512)  # the first request is lost
            request, sender = server.recvfrom(512)
            for response in build_responses(request):
                server.sendto(response, sender)

        threading.Thread(target=respond, daemon=True).start()
        return unix.run(RUN_QUERY.format(port=server.getsockname()[1], call=call)).strip()

    return run_call


def build_record(record_type, data):
    return b"\xc0\x0c" + struct.pack(">HHIH", record_type, 1, 60, len(data)) + data


@pytest.mark.parametrize("domain", ["example", "local"])
def test_name_resolves_through_alias_and_ignores_other_responses(domain, run_query):
    def build_responses(request):
        assert request[12:] == b"\x06broker%c%s\0\0\x01\0\x01" % (len(domain), domain.encode())
        body = b"\x81\x80\0\x01\0\x02\0\0\0\0" + request[12:] + build_record(5, b"\x01a\xc0\x0c")
        yield bytes([request[0] ^ 1, request[1]]) + body + build_record(1, bytes([192, 0, 2, 1]))
        yield request[:2] + body + build_record(1, bytes([192, 0, 2, 7]))

    assert run_query(f"resolve_host('broker.{domain}', {HOST!r})", build_responses) == "192.0.2.7"


def test_unknown_name_raises_os_error(run_query):
    call = f"resolve_host('broker.example', {HOST!r})"
    assert run_query(call, lambda request: [request[:2] + b"\x81\x83" + request[4:]]) == "OSError"


@pytest.mark.parametrize(
    ("stratum", "ntp_time_s", "expected"),
    [(2, 4_000_000_000, "1791011200"), (2, 4, "2085978500"), (0, 4_000_000_000, "OSError")],
)
def test_sntp_time_in_both_eras(stratum, ntp_time_s, expected, run_query):
    def build_responses(request):
        yield bytes([0x24, stratum]) + bytes(22) + request[40:] + struct.pack(">8xI4x", ntp_time_s)

    assert run_query(f"fetch_unix_time({HOST!r}, '')", build_responses) == expected


def test_mqtt_client_handles_single_byte_and_refused_transfers(unix):
    script = r"""
from motewatch_node.wifi_mqtt import MqttClient, encode_field
class SlowSocket:
    def __init__(self, data):
        self.data, self.output, self.call_count = data, b"", 0
    def write(self, buffer, start, length):
        self.call_count += 1
        if self.call_count % 3:
            self.output += bytes(buffer[start : start + 1])
            return 1
    def readinto(self, buffer):
        if self.data and self.call_count > 200:  # after the CONNECT packet
            buffer[0], self.data = self.data[0], self.data[1:]
            return 1
        self.call_count += 1
message = b"\x30\xcc\x01\0\x01t\0" + b"x" * 200
client = MqttClient(60, lambda topic, payload: print(topic, len(payload)), print)
connack, suback, puback = b"\x20\x03\0\0\0", b"\x90\x04\0\x01\0\0", b"\x40\x03\0\x02\x87"
client.socket = link = SlowSocket(connack + suback + message + puback)
client.start_session("n", [], encode_field(b"w"), [encode_field(b"t")])
while link.data or not client.is_writable:
    client.poll_socket()
client.packet_id, link.output = 0xFFFF, b""
client.publish_acknowledged(encode_field(b"t"), True, b"y" * 200)
while not client.is_writable:
    client.poll_socket()
print(link.output == b"\x33\xce\x01\0\x01t\0\x01\0" + b"y" * 200)
"""
    assert unix.run(script).splitlines() == [r"b'\x00\x01t' 200", "False", "True"]
