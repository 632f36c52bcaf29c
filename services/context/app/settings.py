"""Every setting's name, default and range."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainValidator, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from .addresses import Address
from .assembly import DEFAULT_MEMORY_SHARE
from .errors import CommandError
from .nonces import DEFAULT_NONCE_BYTES, MAX_NONCE_BYTES
from .text import canonical

PREFIX = "IBEX_CONTEXT_"
MIB = 1024 * 1024

# Kubernetes sets these in every pod beside a Service called ibex-context.
_SERVICE_LINK = re.compile(PREFIX + r"(PORT(_\d+_.*)?|SERVICE_(HOST|PORT(_.*)?))")

_Address = Annotated[Address, NoDecode, PlainValidator(lambda value: Address.parse(str(value)))]
_LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(canonical)]
# gRPC takes its message sizes as 32-bit integers.
_Limit = Annotated[int, Field(ge=1, lt=2**31)]


class Settings(BaseSettings):
    """Read from `IBEX_CONTEXT_*` variables. An empty variable counts as unset."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    formatter_nonce_bytes: int = Field(default=DEFAULT_NONCE_BYTES, ge=1, le=MAX_NONCE_BYTES)
    grpc_addr: _Address = Address("127.0.0.1", 9092)
    log_level: _LogLevel = "info"
    include_history: bool = True
    memory_share: float = Field(default=DEFAULT_MEMORY_SHARE, ge=0, le=1)
    models_file: Path | None = None

    max_message_bytes: _Limit = 16 * MIB  # leaves room for inline images
    max_text_bytes: _Limit = 4 * MIB  # about a million tokens: the largest windows
    max_messages: _Limit = 10_000
    max_parts: _Limit = 50_000  # parts and tool calls, over all messages
    max_memories: _Limit = 10_000
    max_tool_schemas: _Limit = 1_000

    def warnings(self) -> Iterator[str]:
        """What is allowed but probably not meant."""
        if self.formatter_nonce_bytes < DEFAULT_NONCE_BYTES:
            yield f"{PREFIX}FORMATTER_NONCE_BYTES is below {DEFAULT_NONCE_BYTES}: easier to guess"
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
        if name == variable or name in known or _SERVICE_LINK.fullmatch(variable):
            continue
        guesses = difflib.get_close_matches(name, known, n=1)
        hint = f"; did you mean {PREFIX}{guesses[0]}?" if guesses else ""
        yield f"{variable} is not a setting{hint}"
