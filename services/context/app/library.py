"""The budgeting RPCs without a server."""

from collections.abc import Collection
from os import PathLike

from .assembly import DEFAULT_MEMORY_SHARE, AssembledContext, Assembler, AssembleRequest
from .formatter import ContextFormatter
from .markup.memory_tags import DEFAULT_NONCE_BYTES
from .tokens.models import ModelTable
from .tokens.tokenizers import ENCODINGS


class ContextAssembler:
    """Make one and keep it: it loads the tokenizers. Threads may share it."""

    def __init__(
        self,
        *,
        nonce_bytes: int = DEFAULT_NONCE_BYTES,
        memory_share: float = DEFAULT_MEMORY_SHARE,
        models_file: str | PathLike[str] | None = None,
        encodings: Collection[str] = ENCODINGS,
    ) -> None:
        """Each argument means what the server's setting does. Raises OSError or ValueError."""
        formatter, models = ContextFormatter(nonce_bytes), ModelTable(models_file, encodings)
        self._assembler = Assembler(formatter, models, memory_share)
        models.load_tokenizers()

    def assemble(self, request: AssembleRequest) -> AssembledContext:
        """Raises `ContextError` for a bad field, or a budget too small for what must be kept."""
        return self._assembler.assemble(request)
