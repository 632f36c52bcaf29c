"""The budgeting RPCs without a server."""

import secrets
from collections.abc import Collection
from dataclasses import replace
from os import PathLike
from typing import Any, Unpack, cast

from .apis.body import wrong_type
from .assembly import DEFAULT_MEMORY_SHARE, AssembledContext, Assembler, AssembleRequest
from .base.cache import Cache, TenantCache
from .chat.options import OwnerOptions, PrepareOptions, check_keywords
from .chat.prepare import ChatPreparer
from .chat.values import BodyForm, PreparedChat, PrepareRequest, body_as_text, body_like
from .formatter import ContextFormatter
from .journal.in_memory import DEFAULT_HOURS, MemoryJournal
from .journal.owners import Whose, owners_to_forget
from .markup.memory_tags import DEFAULT_NONCE_BYTES, NonceKey
from .tokens.models import ModelTable
from .tokens.models_file import read_models_file


class _Options(PrepareOptions, OwnerOptions, total=False):
    pass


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
        journal_hours: float = DEFAULT_HOURS,
    ) -> None:
        """Each argument means what the server's setting does. Raises OSError or ValueError."""
        formatter = ContextFormatter(nonce_bytes)
        models = ModelTable(read_models_file(models_file))
        self._assembler = Assembler(formatter, models, memory_share)
        key = NonceKey(nonce_key or secrets.token_urlsafe(), nonce_bytes)
        self._preparer = ChatPreparer(models, key)
        if not journal_hours >= 0:
            raise ValueError("journal_hours must be 0 or more")
        self._journal = MemoryJournal(journal_hours) if journal_hours else None
        self._cache = Cache()
        models.load_tokenizers(encodings)

    def assemble(self, request: AssembleRequest) -> AssembledContext:
        """Raises `ContextError` for a bad field, or a budget too small for what must be kept."""
        return self._assembler.assemble(request, TenantCache(self._cache))

    def prepare(
        self, body: BodyForm, *, api: str = "openai_chat", **options: Unpack[_Options]
    ) -> PreparedChat[BodyForm]:
        """`PrepareChat`. The result's body has the form of `body`: a dict, text or bytes."""
        check_keywords(options, _Options)
        given: Any = {name: value for name, value in options.items() if value is not None}
        whose = Whose(
            **{name: _id(name, given.pop(name, "")) for name in OwnerOptions.__annotations__}
        )
        request = PrepareRequest(api=api, body=body_as_text(body), options=given, whose=whose)
        cache = TenantCache(self._cache, (whose.org_id, whose.user_id))
        result = self._preparer.prepare(request, cache, self._journal)
        prepared = body_like(body, result.body.encoded().decode())
        return replace(cast(PreparedChat[BodyForm], result), body=prepared)

    def forget(self, *, org_id: str = "", user_id: str = "", agent_id: str = "") -> None:
        """`Forget`: no conversation of that owner's keeps the memories that it has been given."""
        ids = {"org_id": org_id, "user_id": user_id, "agent_id": agent_id}
        owners = owners_to_forget(*(_id(name, value or "") for name, value in ids.items()))
        if self._journal:
            self._journal.forget(owners)


def _id(name: str, value: object) -> str:
    """42 would be another owner than "42"."""
    if not isinstance(value, str):
        raise wrong_type(name, value, str)
    return value
