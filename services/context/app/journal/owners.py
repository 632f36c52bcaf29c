"""Whose a conversation is. Two people's can be the same, word for word, so every key has that."""

from msgspec import Struct

from ..base.text import canonical_id, digest
from ..errors import field_error


class Whose(Struct, frozen=True, kw_only=True):
    org_id: str = ""
    user_id: str = ""
    agent_id: str = ""
    """Only if its memories are looked up."""
    session_id: str = ""
    credential: str = ""
    fixed_memories: str = ""
    """All of a route's own, which stay for as long as its list is the same."""

    @property
    def owners(self) -> list[str]:
        """Those whom `Forget` can name."""
        ids = {"user": self.user_id, "agent": canonical_id(self.agent_id)}
        return [key_of(canonical_id(self.org_id), kind, one) for kind, one in ids.items() if one]

    @property
    def keeps_memories(self) -> bool:
        return bool(self.user_id or self.agent_id or self.fixed_memories)


def owners_to_forget(org_id: str, user_id: str, agent_id: str) -> list[str]:
    if not (owners := Whose(org_id=org_id, user_id=user_id, agent_id=agent_id).owners):
        raise field_error("user_id", "must be given, or else agent_id")
    return owners


def key_of(*parts: object) -> str:
    return digest(ascii(parts).encode(), 16).hex()
