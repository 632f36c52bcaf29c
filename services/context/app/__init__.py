"""Prompt assembly and directive injection. Importing this package does not load grpc."""

from .errors import ContextError
from .formatter import CATEGORY_ORDER, ContextFormatter, FormatRequest, FormattedContext
from .injection import inject
from .memories import PackedMemories, ScoredMemory
from .messages import ContentPart, Message, ToolCall

__all__ = [
    "CATEGORY_ORDER",
    "ContentPart",
    "ContextError",
    "ContextFormatter",
    "FormatRequest",
    "FormattedContext",
    "Message",
    "PackedMemories",
    "ScoredMemory",
    "ToolCall",
    "inject",
]
