"""The service token."""

import hashlib
import hmac
from collections.abc import Iterable, Sequence

from pydantic import SecretStr

from ..base.protocol import TOKEN_KEY
from ..errors import Reason, field_error


class TokenCheck:
    def __init__(self, tokens: Iterable[SecretStr]) -> None:
        """With no tokens, every call passes."""
        self._digests = [_digest(token.get_secret_value()) for token in tokens]

    def __call__(self, offered: Sequence[str]) -> None:
        """`offered` is every value of the header. Only one is allowed, so a call is one guess."""
        if self._digests and not (len(offered) == 1 and self._is_valid(offered[0])):
            raise field_error(TOKEN_KEY, "must be sent once, with a valid token", Reason.BAD_TOKEN)

    def _is_valid(self, token: str) -> bool:
        # Digests have one length and all are compared, so timing reveals nothing about a token.
        digest = _digest(token)
        return sum(hmac.compare_digest(digest, valid) for valid in self._digests) > 0


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogatepass")).digest()
