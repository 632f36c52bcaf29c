import os

import pytest

from ibex_context.cli import main
from ibex_context.settings import Settings
from ibex_context.settings.addresses import Address
from tests.support.servers import Server, environment


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("formatter_nonce_bytes", "0"),
        ("formatter_nonce_bytes", "65"),
        ("formatter_nonce_bytes", "many"),
        ("grpc_addr", "9092"),
        ("grpc_addr", "localhost:65536"),
        ("log_level", "loud"),
        ("include_history", "perhaps"),
        ("max_messages", "0"),
        ("memory_share", "30"),
        ("timeout", "soon"),
        ("hot_timeout_ms", "0ms"),
        ("grpc_service_token", ","),
        ("metrics_addr", "9090"),
        ("drain_seconds", "nan"),
        ("workers", "0"),
        ("encodings", "p50k_base"),
        ("models_file", "missing.toml"),
    ],
)
def test_a_bad_setting_stops_a_command_with_one_line(name, value, monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", environment(**{name: value}))
    assert main(["models", "gpt-5.6"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert f"IBEX_CONTEXT_{name.upper()}: " in line


def test_doubtful_settings_get_warnings_and_kubernetes_links_do_not():
    links = {"port": "tcp://x:1", "port_9092_tcp_addr": "x", "service_port_grpc": "1"}
    with Server(formatter_nonce_bytes=3, log_levl="debug", log_level=" INFO", **links) as server:
        short, misspelt = (line["event"] for line in server.lines(level="warning"))
        assert "FORMATTER_NONCE_BYTES" in short
        assert "IBEX_CONTEXT_LOG_LEVL" in misspelt
        assert "IBEX_CONTEXT_LOG_LEVEL?" in misspelt
        assert len(server.assemble().nonce) == 4


@pytest.mark.parametrize(
    ("text", "local", "loopback"),
    [
        (":1", "127.0.0.1:1", False),
        ("[::]:1", "[::1]:1", False),
        ("[::1]:1", "[::1]:1", True),
        ("localhost:1", "localhost:1", True),
        ("context.example:1", "context.example:1", False),
    ],
)
def test_addresses(text, local, loopback):
    address = Address.parse(text)
    assert (str(address.from_this_machine()), address.is_loopback) == (local, loopback)


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"grpc_addr": "0.0.0.0:1"}, "anyone who can reach"),
        ({"grpc_addr": "0.0.0.0:1", "grpc_service_token": "t" * 32}, None),
        ({"grpc_addr": "[::1]:1"}, None),
        ({"grpc_service_token": "short"}, "under 32"),
    ],
)
def test_weak_access_control_gets_a_warning(settings, warning):
    assert [warning in text for text in Settings(**settings).warnings()] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("settings", "milliseconds"),
    [
        ({}, 40),
        ({"deadline_ms": "2s"}, 45),
        ({"timeout": "1800ms", "deadline_ms": "1800"}, 1800),
        ({"timeout_ms": "0.5s", "deadline_ms": "1800"}, 500),
        ({"timeout": " 30 MS "}, 30),
    ],
)
def test_the_lower_of_two_durations_bounds_the_lookups(settings, milliseconds):
    assert Settings(**settings).lookups_ms == milliseconds


@pytest.mark.parametrize(
    ("settings", "calls"),
    [
        ({}, 16),
        ({"deadline_ms": 5}, 16),
        ({"deadline_ms": 1800, "timeout_ms": 1800}, 720),
        ({"deadline_ms": 9000, "timeout_ms": 9000}, 1000),
        ({"routes_file": "routes.yaml"}, 1000),
        ({"routes_file": "routes.yaml", "max_pending_calls": 0}, 0),
    ],
)
def test_more_calls_may_wait_where_calls_are_slow(settings, calls):
    assert Settings(**settings).pending_calls == calls


def test_memories_without_a_directive_store_get_a_warning():
    settings = Settings(memory_base_url="http://127.0.0.1:1", grpc_service_token="t" * 32)
    [warning] = settings.warnings()
    assert "REDIS_URL is not set" in warning
