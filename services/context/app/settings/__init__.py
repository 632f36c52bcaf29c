"""Every setting's name, default and range."""

import difflib
import hmac
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from ..assembly import DEFAULT_MEMORY_SHARE
from ..base.limits import PREFIX
from ..errors import CommandError
from ..journal.in_memory import DEFAULT_HOURS
from ..markup.memory_tags import DEFAULT_NONCE_BYTES, MAX_NONCE_BYTES
from .addresses import Address
from .types import (
    Encodings,
    HostPort,
    HttpUrl,
    Limit,
    LogLevel,
    Milliseconds,
    Token,
    Tokens,
    Trimming,
)

MIB = 1024 * 1024

# Kubernetes sets the first two beside a Service called ibex-context. The LiteLLM callback reads
# the third.
_NOT_THE_SERVERS = re.compile(PREFIX + r"(PORT(_\d+_.*)?|SERVICE_(HOST|PORT(_.*)?)|LITELLM_.*)")

_FEWEST_PENDING, _MOST_PENDING, _PENDING_PER_MS = 16, 1000, 0.4
_SHORTEST_GOOD_TOKEN = 32
# A setting, and one that must be set with it.
_NEEDS = (
    ("tls_cert_file", "tls_key_file"),
    ("tls_key_file", "tls_cert_file"),
    ("tls_client_ca_file", "tls_cert_file"),
    # With a store, the server hands out tenants' data to whoever names them.
    ("redis_url", "grpc_service_token"),
    ("memory_base_url", "grpc_service_token"),
)


def _default_nonce_key(settings: dict[str, Any]) -> SecretStr:
    """Replicas share their token, and so can agree on nonces with no setting of their own."""
    for token in settings.get("grpc_service_token", ()):
        return SecretStr(
            hmac.new(token.get_secret_value().encode(), b"nonce", "sha256").hexdigest()
        )
    return SecretStr(secrets.token_urlsafe())


class Settings(BaseSettings):
    """Read from `IBEX_CONTEXT_*` variables. An empty variable counts as unset."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    formatter_nonce_bytes: int = Field(default=DEFAULT_NONCE_BYTES, ge=1, le=MAX_NONCE_BYTES)
    grpc_addr: HostPort = Address("127.0.0.1", 9092)
    workers: int = Field(default=2, ge=1, le=64)
    job_timeout_seconds: float = Field(default=20, gt=0, le=3600)
    max_pending_calls: int | None = Field(default=None, ge=0, lt=2**31)  # see pending_calls
    log_level: LogLevel = "info"
    include_history: bool | None = None  # see history_by_default
    trimming: Trimming = "stable"
    memory_share: float = Field(default=DEFAULT_MEMORY_SHARE, ge=0, le=1)
    models_file: Path | None = None
    routes_file: Path | None = None
    encodings: Encodings = ()

    grpc_service_token: Tokens = ()
    nonce_key: SecretStr = Field(default_factory=_default_nonce_key)
    tls_cert_file: FilePath | None = None
    tls_key_file: FilePath | None = None
    tls_client_ca_file: FilePath | None = None
    metrics_addr: Annotated[HostPort | None, NoDecode] = None
    drain_seconds: float | None = Field(default=None, ge=0, le=3600)  # see drain
    max_connection_age_seconds: int = Field(default=300, ge=1, le=1_000_000)

    journal_url: SecretStr | None = None
    journal_hours: float = Field(default=DEFAULT_HOURS, ge=0, le=24 * 366)

    redis_url: SecretStr | None = None
    memory_base_url: HttpUrl | None = None
    memory_search_url: HttpUrl | None = None
    memory_search_timeout_ms: Milliseconds = 1000
    memory_api_token: Token | None = None
    timeout: Milliseconds | None = None  # another name for timeout_ms
    timeout_ms: Milliseconds = 45
    deadline_ms: Milliseconds = 40
    directive_timeout_ms: Milliseconds = 25
    hot_timeout_ms: Milliseconds = 15
    cold_timeout_ms: Milliseconds = 45

    max_message_bytes: Limit = 33 * MIB  # Claude takes a body of 32
    # A client resends its whole history, so a session that reached one of these would fail on every
    # later turn. They are high enough for the message's size to decide first.
    max_text_bytes: Limit = 33 * MIB
    max_messages: Limit = 100_000
    max_parts: Limit = 500_000  # parts and tool calls, over all messages
    max_memories: Limit = 10_000
    max_tool_schemas: Limit = 1_000

    @property
    def history_by_default(self) -> bool:
        """Off with a store: the IBEX proxy keeps its own copy, and would send history twice."""
        if self.include_history is None:
            return not (self.redis_url or self.memory_base_url)
        return self.include_history

    @property
    def drain(self) -> float:
        """In seconds. By default, long enough for Envoy's health check to notice."""
        return 2 * bool(self.routes_file) if self.drain_seconds is None else self.drain_seconds

    @property
    def directive_store_url(self) -> str:
        """IBEX's compose file gives the memory service with our prefix, but Redis without it."""
        if self.redis_url:
            return self.redis_url.get_secret_value()
        return os.environ.get("REDIS_URL", "").strip() if self.memory_base_url else ""

    @property
    def lookups_ms(self) -> float:
        """The bound on all of a call's lookups in IBEX's stores together."""
        return min(self.timeout or self.timeout_ms, self.deadline_ms)

    @property
    def pending_calls(self) -> int:
        """The event loop takes about a call a millisecond, so this many wait 40% of a deadline.

        With many more, an overloaded server would see only calls that are too late to answer.
        It also caps a connection's open calls, so it is higher where they stay open: while they
        wait for a slow store, or for the model behind Envoy.
        """
        if self.max_pending_calls is not None:
            return self.max_pending_calls
        if self.routes_file:
            return _MOST_PENDING
        longest = max(self.lookups_ms, self.memory_search_timeout_ms * bool(self.memory_search_url))
        return min(max(_FEWEST_PENDING, round(_PENDING_PER_MS * longest)), _MOST_PENDING)

    @property
    def _is_open(self) -> bool:
        is_guarded = self.grpc_service_token or self.tls_client_ca_file
        return not (self.grpc_addr.is_loopback or is_guarded)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        for name, needs in _NEEDS:
            if getattr(self, name) and not getattr(self, needs):
                raise ValueError(f"{PREFIX}{name.upper()}: needs {PREFIX}{needs.upper()} too")
        for name in ("routes_file", "memory_search_url"):  # any caller could read what they hold
            if getattr(self, name) and self._is_open:
                needs = f"needs {PREFIX}GRPC_SERVICE_TOKEN or mutual TLS"
                raise ValueError(f"{PREFIX}{name.upper()}: {needs} to listen beyond loopback")
        for name in ("memory_base_url", "memory_search_url") if self.memory_api_token else ():
            if (url := getattr(self, name)) and "@" in urlsplit(url.get_secret_value()).netloc:
                raise ValueError(f"{PREFIX}{name.upper()}: must have no credentials beside a token")
        return self

    def warnings(self) -> Iterator[str]:
        """What is allowed but probably not meant."""
        if self.formatter_nonce_bytes < DEFAULT_NONCE_BYTES:
            yield f"{PREFIX}FORMATTER_NONCE_BYTES is below {DEFAULT_NONCE_BYTES}: easier to guess"
        tokens = self.grpc_service_token
        if any(len(token) < _SHORTEST_GOOD_TOKEN for token in tokens):
            yield f"{PREFIX}GRPC_SERVICE_TOKEN is under {_SHORTEST_GOOD_TOKEN} characters long"
        if self._is_open:
            yield (
                f"anyone who can reach {self.grpc_addr} can call: "
                f"set {PREFIX}GRPC_SERVICE_TOKEN, or mutual TLS"
            )
        if self.memory_base_url and not self.directive_store_url:
            yield f"{PREFIX}REDIS_URL is not set: memories are looked up, but no directive"
        yield from _unknown_names()


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        # Values stay out of the message: some are credentials.
        first = error.errors(include_input=False)[0]
        rule = first["msg"].removeprefix("Value error, ")
        name = f"{PREFIX}{str(first['loc'][0]).upper()}: " if first["loc"] else ""
        raise CommandError(name + rule) from None


def _unknown_names() -> Iterator[str]:
    known = [name.upper() for name in Settings.model_fields]
    for variable in sorted(map(str.upper, os.environ)):
        name = variable.removeprefix(PREFIX)
        if name == variable or name in known or _NOT_THE_SERVERS.fullmatch(variable):
            continue
        guesses = difflib.get_close_matches(name, known, n=1)
        hint = f"; did you mean {PREFIX}{guesses[0]}?" if guesses else ""
        yield f"{variable} is not a setting{hint}"
