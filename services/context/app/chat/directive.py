"""Injects the directive, in the way that was asked for if the body and its model allow that."""

from collections.abc import Sequence

from msgspec import Struct

from ..base.text import canonical, is_blank
from ..injection import InjectRequest, Mode, as_injected, injected
from .conversation import Conversation, Item
from .options import PrepareOptions
from .system_text import Items, SystemEdit, joining_for


class Directive(Struct, frozen=True, kw_only=True):
    """As it stands in a conversation."""

    item: Item | None
    text: str
    mode: Mode
    warnings: Sequence[str]
    last_change: int
    """The call that brought the last system message to be hoisted."""

    def start_of(self, item: Item) -> str:
        """A start of text that must stay as it is."""
        return self.text if item is self.item else ""


def inject_directive(conversation: Conversation, options: PrepareOptions) -> Directive:
    directive = text = options.get("directive") or ""
    mode, hoist = options.get("mode", ""), options.get("hoist_system", False)
    allowed, is_users = conversation.leeway.directive, canonical(mode) == Mode.USER_PREPEND
    if allowed == "nowhere" or (allowed == "in a message, if asked" and not is_users):
        directive, hoist = "", False
    elif allowed != "anywhere":
        mode, hoist = Mode.USER_PREPEND, False
    joining = None if is_blank(directive) else joining_for(conversation, mode)
    merge, edit = options.get("merge_system", False), SystemEdit(conversation)
    request = InjectRequest(
        dialect=Items(conversation, may_refuse=merge),
        messages=edit.items,
        directive=directive,
        mode=mode,
        merge_system=merge or bool(joining),
        skip_if_present=options.get("skip_if_present", False),
        hoist_system=hoist or joining == "all",
    )
    done = injected(request)
    return Directive(
        item=edit.finish(done.messages, done.index, changed=done.changed),
        text=as_injected(text, done.mode),
        mode=done.mode,
        warnings=done.warnings,
        last_change=done.last_hoisted.answers if done.last_hoisted else 0,
    )
