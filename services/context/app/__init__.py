"""Prompt assembly and directive injection.

Importing this package loads neither grpc, numpy nor a tokenizer, so that a proxy which only calls
the service pays for none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .base.messages import ContentPart, Message, MessageEdit, ToolCall
from .chat.values import PreparedChat
from .errors import ContextError
from .formatter import CATEGORY_ORDER, ContextFormatter, FormatRequest, FormattedContext
from .injection import inject
from .memories import MemoryUsed, PackedMemories, ScoredMemory

if TYPE_CHECKING:
    from .assembly import AssembledContext, AssembleRequest
    from .library import ContextAssembler

__all__ = [
    "CATEGORY_ORDER",
    "AssembleRequest",
    "AssembledContext",
    "ContentPart",
    "ContextAssembler",
    "ContextError",
    "ContextFormatter",
    "FormatRequest",
    "FormattedContext",
    "MemoryUsed",
    "Message",
    "MessageEdit",
    "PackedMemories",
    "PreparedChat",
    "ScoredMemory",
    "ToolCall",
    "inject",
]


def __getattr__(name: str) -> object:
    if name in ("AssembleRequest", "AssembledContext", "ContextAssembler"):
        return getattr(import_module(".library", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
