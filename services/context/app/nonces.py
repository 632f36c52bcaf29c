"""The nonce that marks one assembly's memory tags as genuine."""

import re
import secrets

from .errors import field_error

DEFAULT_NONCE_BYTES = 16
MAX_NONCE_BYTES = 64
# The alphabet of `token_urlsafe`. None of it needs escaping, in a tag or in the notice.
_NONCE = re.compile(r"[A-Za-z0-9_-]{1,128}")


def check_nonce_bytes(nonce_bytes: int) -> None:
    if not 1 <= nonce_bytes <= MAX_NONCE_BYTES:
        raise ValueError(f"nonce_bytes must be 1 to {MAX_NONCE_BYTES}")


def choose_nonce(given: str | None, nonce_bytes: int) -> str:
    """The caller's nonce if there is one, else a fresh one."""
    if not given:
        return secrets.token_urlsafe(nonce_bytes)
    if not _NONCE.fullmatch(given):
        raise field_error("nonce", "must be 1 to 128 of A-Z, a-z, 0-9, _ and -")
    return given
