"""What passes between a call and either of the journal's stores."""

from collections.abc import Sequence

from msgspec import Struct


class Question(Struct, frozen=True):
    owners: Sequence[str]
    keys: Sequence[str]


class Answer(Struct, frozen=True):
    values: dict[str, bytes]
    forgotten: bytes = b""
    """Changes whenever one of the owners is forgotten."""
    failed_at: float = 0
    """When a call last went without the store."""
    is_standby: bool = False
    """The store is out of reach. What answers for it keeps only the results of searches."""


class Update(Struct, frozen=True):
    owners: Sequence[str]
    values: dict[str, bytes]
    forgotten: bytes
    """As it was read. If it has changed since, the update holds what should have gone."""
