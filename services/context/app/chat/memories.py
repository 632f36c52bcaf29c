"""Which memories go in a conversation, where they go, and keeping others from forging them."""

from ..apis.api import BLANK_LINE
from ..apis.parts import Text, find
from ..billing import Billing
from ..budget.sharing import UNLIMITED, MemoryCosts
from ..formatter import PIECE_BREAK, SECTION_BREAK, Pieces
from ..injection import Mode
from ..markup.defusing import escape_memory_tags
from ..memories import Candidates, MemoryUsed
from .conversation import Conversation, Item
from .directive import Directive, inject_directive
from .options import PrepareOptions


def escape_tags(conversation: Conversation, directive: Directive) -> None:
    for item in conversation.items:
        if item.outline.has_memory_tag:
            with conversation.editing(item) as value:
                for text in find(Text, conversation.read(item, value).parts):
                    if isinstance(old := text.value, str):
                        start = directive.start_of(item) * old.startswith(directive.start_of(item))
                        text.value = start + escape_memory_tags(old.removeprefix(start))


def choose_memories(
    options: PrepareOptions, pieces: Pieces, room: int, billing: Billing
) -> tuple[Pieces, list[MemoryUsed]]:
    candidates = Candidates(
        options.get("memories", ()),
        options.get("max_memories", 0),
        options.get("distinct_content", False),
    )
    tokens = {index: billing.text(block + PIECE_BREAK) for index, block in pieces.memories.items()}
    costs = MemoryCosts(
        tokens={index: tokens[index] for index in candidates.scores},
        scores=candidates.scores,
        cap=UNLIMITED,
        section_overhead=billing.text(SECTION_BREAK + pieces.head + SECTION_BREAK),
    )
    kept = pieces.only((), set(costs.choose(room)))
    return kept, candidates.account(tokens, kept.memories)


def place_at_end(conversation: Conversation) -> Item:
    """The last user message or tool result. If that takes no text, adds one."""
    items = conversation.items
    roles = [item.role for item in items]
    after = len(items)
    while after and roles[after - 1] not in ("user", "tool"):
        after -= 1
    if after and items[after - 1].outline.takes_text:
        return items[after - 1]
    if not after:  # ahead of a prefill, if there is one
        after = roles.index("assistant") if "assistant" in roles else len(items)
    items.insert(after, conversation.new_item(conversation.api.message("user", "")))
    return items[after]


def add_after_directive(
    conversation: Conversation, directive: Directive, options: PrepareOptions, memories: str
) -> None:
    """With no directive, they take its place, as a system message."""
    mode = directive.injection.mode
    if not directive.item:
        options = options | {"directive": memories, "skip_if_present": False}
        if mode is Mode.USER_PREPEND:
            options |= {"mode": Mode.SYSTEM_APPEND, "merge_system": True}
        inject_directive(conversation, options)
        return
    with conversation.editing(directive.item) as value:
        texts = find(Text, conversation.read(directive.item, value).parts)
        holders = [text for text in texts if directive.text in str(text)]
        if mode is Mode.SYSTEM_APPEND:
            before, _, after = str(text := holders[-1]).rpartition(directive.text)
        else:
            before, _, after = str(text := holders[0]).partition(directive.text)
        # As `user_prepend` writes it, the directive already ends in a blank line.
        added = memories + BLANK_LINE if mode is Mode.USER_PREPEND else BLANK_LINE + memories
        text.value = before + directive.text + added + after
