"""The settings that a job needs, as plain values, so that a worker does not import pydantic."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from ..base.limits import PREFIX, Limits
from ..errors import CommandError
from ..tokens.models import ModelTable
from ..tokens.models_file import OperatorEntry, read_models_file

if TYPE_CHECKING:
    from ..settings import Settings


class JobSettings(Struct, frozen=True, kw_only=True):
    limits: Limits
    history_by_default: bool
    trimming: str
    memory_share: float
    nonce_bytes: int
    nonce_key: str
    encodings: tuple[str, ...]
    models: list[OperatorEntry]

    @classmethod
    def of(cls, settings: "Settings") -> Self:
        """Reads the models file, and raises `CommandError` for a bad one."""
        with _blaming_the_models_file():
            models = read_models_file(settings.models_file)
        return cls(
            limits=Limits(**settings.model_dump(include=set(Limits.__struct_fields__))),
            history_by_default=settings.history_by_default,
            trimming=settings.trimming,
            memory_share=settings.memory_share,
            nonce_bytes=settings.formatter_nonce_bytes,
            nonce_key=settings.nonce_key.get_secret_value(),
            encodings=settings.encodings,
            models=models,
        )

    def model_table(self) -> ModelTable:
        """Raises `CommandError` for a tokenizer that cannot be used."""
        with _blaming_the_models_file():
            return ModelTable(self.models)


@contextmanager
def _blaming_the_models_file() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise CommandError(f"{PREFIX}MODELS_FILE: {error}") from None
