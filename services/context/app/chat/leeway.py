"""What we may do to a body at all. Its stages ask this, and need not know the reasons."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ..apis.api import Layout
from ..tokens.families import Family


class Leeway(Struct, frozen=True, kw_only=True):
    directive: Literal["anywhere", "in a message", "in a message, if asked", "nowhere"]
    memories: Literal["anywhere", "in a message", "nowhere"]
    has_history: bool
    """Whether the body has all of its conversation. If not, nobody can tell how large that is."""
    may_trim: bool

    @classmethod
    def of(cls, layout: Layout, family: Family) -> "Leeway":
        has_history = not layout.stored.history
        if family.is_speech:  # it would read aloud whatever we added
            return cls(
                directive="nowhere", memories="nowhere", has_history=has_history, may_trim=False
            )
        leeway = cls(
            directive="anywhere", memories="anywhere", has_history=has_history, may_trim=has_history
        )
        if layout.stored.system == "in the thread":  # which has had the directive since its start
            return replace(leeway, directive="in a message, if asked", memories="in a message")
        if layout.stored.system:
            return replace(leeway, directive="in a message", memories="in a message")
        if family.system_messages == "none":
            return replace(leeway, directive="in a message")
        return leeway

    @property
    def needs_directive(self) -> bool:
        """Whether the model would miss it, if this body lacked it."""
        return self.directive in ("anywhere", "in a message")
