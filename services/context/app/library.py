"""The budgeting RPCs without a server."""

import secrets
from collections.abc import Collection
from dataclasses import replace
from os import PathLike
from typing import Any, Unpack

from .assembly import DEFAULT_MEMORY_SHARE, AssembledContext, Assembler, AssembleRequest
from .cache import Cache, TenantCache
from .chat.options import PrepareOptions, check_keywords
from .chat.prepare import ChatPreparer
from .chat.values import BodyForm, PreparedChat, PrepareRequest, body_as_text, body_like
from .formatter import ContextFormatter
from .markup.memory_tags import DEFAULT_NONCE_BYTES, NonceKey
from .tokens.models import ModelTable
from .tokens.models_file import read_models_file


class ContextAssembler:
    """Make one and keep it: it loads a tokenizer. Threads may share it."""

    def __init__(
        self,
        *,
        nonce_bytes: int = DEFAULT_NONCE_BYTES,
        nonce_key: str = "",
        memory_share: float = DEFAULT_MEMORY_SHARE,
        models_file: str | PathLike[str] | None = None,
        encodings: Collection[str] = (),
    ) -> None:
        """Each argument means what the server's setting does. Raises OSError or ValueError."""
        formatter = ContextFormatter(nonce_bytes)
        models = ModelTable(read_models_file(models_file))
        self._assembler = Assembler(formatter, models, memory_share)
        self._preparer = ChatPreparer(
            formatter, models, NonceKey(nonce_key or secrets.token_urlsafe(), nonce_bytes)
        )
        self._cache = Cache()
        models.load_tokenizers(encodings)

    def assemble(self, request: AssembleRequest) -> AssembledContext:
        """Raises `ContextError` for a bad field, or a budget too small for what must be kept."""
        return self._assembler.assemble(request, TenantCache(self._cache))

    def prepare(
        self, body: BodyForm, *, api: str = "openai_chat", **options: Unpack[PrepareOptions]
    ) -> PreparedChat[BodyForm]:
        """`PrepareChat`. The result's body has the form of `body`: a dict, text or bytes."""
        check_keywords(options, PrepareOptions)
        given: Any = {name: value for name, value in options.items() if value is not None}
        result: Any = self._preparer.prepare(
            PrepareRequest(api=api, body=body_as_text(body), options=given),
            TenantCache(self._cache),
        )
        text = result.body.decode()
        prepared: PreparedChat[BodyForm] = replace(result, body=body_like(body, text))
        return prepared
