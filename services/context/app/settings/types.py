"""How settings are spelt. No message quotes a value, since some are credentials."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SecretStr
from pydantic_settings import NoDecode

from ..base.protocol import fits_in_a_header
from ..base.text import canonical
from ..tokens.tokenizers import ENCODINGS
from .addresses import Address

_DURATION = re.compile(r"([0-9]*\.?[0-9]+) ?(ms|s|)")


def _milliseconds(value: object) -> float:
    if not (match := _DURATION.fullmatch(canonical(str(value)))):
        raise ValueError("must be a duration such as 45, 45ms or 2s")
    return float(match[1]) * (1000 if match[2] == "s" else 1)


def _token(value: SecretStr) -> SecretStr:
    token = value.get_secret_value().strip()
    if not fits_in_a_header(token):
        raise ValueError("a token must be printable ASCII, with no spaces, and not empty")
    return SecretStr(token)


def _split(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


def _encoding(value: str) -> str:
    if canonical(value) not in ENCODINGS:
        raise ValueError(f"must list some of {', '.join(ENCODINGS)}")
    return canonical(value)


def _http_url(value: SecretStr) -> SecretStr:
    try:
        url = urlsplit(value.get_secret_value().strip())
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or url.query or url.fragment:
        raise ValueError("must be an http or https URL, with no query")
    return SecretStr(url.geturl())


_Encoding = Annotated[str, AfterValidator(_encoding)]
Encodings = Annotated[tuple[_Encoding, ...], NoDecode, BeforeValidator(_split)]
HostPort = Annotated[Address, NoDecode, PlainValidator(lambda value: Address.parse(str(value)))]
HttpUrl = Annotated[SecretStr, AfterValidator(_http_url)]
# gRPC takes its message sizes as 32-bit integers.
Limit = Annotated[int, Field(ge=1, lt=2**31)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(canonical)]
Milliseconds = Annotated[float, Field(gt=0, le=60_000), BeforeValidator(_milliseconds)]
Trimming = Annotated[Literal["oldest_first", "stable"], BeforeValidator(canonical)]
Token = Annotated[SecretStr, AfterValidator(_token)]
Tokens = Annotated[tuple[Token, ...], NoDecode, BeforeValidator(_split)]
