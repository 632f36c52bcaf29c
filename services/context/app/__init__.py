"""Prompt assembly and directive injection. Importing this package does not load grpc."""

from .assembly import AssembledContext, AssembleRequest
from .chat.values import PreparedChat
from .errors import ContextError
from .formatter import CATEGORY_ORDER, ContextFormatter, FormatRequest, FormattedContext
from .injection import inject
from .library import ContextAssembler
from .memories import MemoryUsed, PackedMemories, ScoredMemory
from .messages import ContentPart, Message, MessageEdit, ToolCall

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
