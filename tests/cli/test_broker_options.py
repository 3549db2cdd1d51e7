import pytest

from motewatch.cli import build_parser
from motewatch.cli.broker_options import parse_collector_brokers
from motewatch.common.errors import InputError


@pytest.fixture
def parse_logins(monkeypatch):
    """Returns the logins for two URLs, with these variables set after MOTEWATCH_FROM_MQTT_."""
    monkeypatch.setenv("MOTEWATCH_MQTT_USERNAME", "cloud")
    monkeypatch.setenv("MOTEWATCH_MQTT_PASSWORD", "secret")

    def parse_urls(url, source_url, **source_variables):
        for name, value in source_variables.items():
            monkeypatch.setenv(f"MOTEWATCH_FROM_MQTT_{name}", value)
        arguments = ["collect", "--mqtt", url, "--from-mqtt", source_url]
        brokers = parse_collector_brokers(build_parser(["collect"]).parse_args(arguments))
        return [(broker.username, broker.password) for broker in brokers]

    return parse_urls


def test_one_host_shares_the_login(parse_logins):
    assert parse_logins("mqtt://a.invalid/out", "mqtt://A.invalid/in") == 2 * [("cloud", "secret")]


def test_password_is_not_sent_to_two_hosts(parse_logins):
    with pytest.raises(InputError, match="MOTEWATCH_FROM_MQTT_PASSWORD") as error:
        parse_logins("mqtts://a.invalid", "mqtt://b.invalid")
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(("username", "password"), [("local", "other"), ("", "")])
def test_source_broker_has_its_own_login(parse_logins, username, password):
    logins = parse_logins(
        "mqtts://a.invalid", "mqtt://b.invalid", USERNAME=username, PASSWORD=password
    )
    assert logins == [("cloud", "secret"), (username or None, password or None)]
