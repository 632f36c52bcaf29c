"""What a proxy does when the service doesn't answer: it injects the directive itself."""

from dataclasses import replace
from typing import Any

from ..bodies import body_as_text, body_like
from ..chat import ChatPreparer, PreparedChat, PrepareRequest
from ..formatter import ContextFormatter
from ..markup.control_tokens import ControlTokens
from ..tokens.cache import CountCache, Counts
from ..tokens.models import Model, ModelTable


class _NoCounting:
    name, adds_up, control_tokens = "", True, ControlTokens()

    def count(self, text: str) -> int:
        return 0


class _NoLimits(ModelTable):
    """So that the proxy loads no tokenizer, and spends no time counting."""

    def resolve(self, name: str) -> Model:
        return replace(super().resolve(name), window=None, tokenizer=_NoCounting())


_PREPARER = ChatPreparer(ContextFormatter(), _NoLimits(encodings=()))


def inject_only(body: dict[str, Any], **fields: Any) -> PreparedChat[dict[str, Any]]:
    """`fields` are those of a `PrepareRequest`. Nothing is trimmed."""
    request = PrepareRequest(body=body_as_text(body), **fields)
    result: Any = _PREPARER.prepare(request, Counts(CountCache()))
    prepared: PreparedChat[dict[str, Any]] = replace(result, body=body_like(body, result.body))
    return prepared
