"""Sends a conversation's requests twice: untouched, and as prepared."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..cache import Cache, TenantCache
from ..chat.options import PrepareOptions
from ..chat.prepare import ChatPreparer
from ..chat.values import PreparedChat, PrepareRequest
from ..errors import ContextError, Reason
from ..messages import MessageEdit
from ..tokens.models import ModelTable
from .prompt_cache import PromptCache, Usage
from .requests import Recording

_NO_LIMIT = 2**31 - 1

Prepare = Callable[[str], tuple[str, Sequence[MessageEdit]]]


@dataclass(slots=True)
class Comparison:
    untouched: list[Usage] = field(default_factory=list)
    prepared: list[Usage] = field(default_factory=list)
    edits: Counter[str] = field(default_factory=Counter)
    """In the last request, which has all of the earlier ones' too."""
    refused: int = 0
    """Requests that could not be made to fit. They count as sent untouched."""
    names: int = 0
    """That the agent's next calls used, and that the untouched request had."""
    names_in_sight: int = 0
    unknown_roles: list[str] = field(default_factory=list)
    """The paths of messages whose role is missing, or is none that we know."""

    def __add__(self, other: "Comparison") -> "Comparison":
        return Comparison(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))

    @property
    def bill(self) -> float:
        """Against sending everything."""
        whole = sum(usage.cost for usage in self.untouched)
        return sum(usage.cost for usage in self.prepared) / whole if whole else 1.0


class Replayer:
    def __init__(
        self, preparer: ChatPreparer, models: ModelTable, api: str, options: PrepareOptions
    ) -> None:
        self._preparer, self._models, self._api, self._options = preparer, models, api, options
        self._model, self._cache = options.get("model", ""), TenantCache(Cache())

    def compare(
        self,
        text: str,
        on_request: Callable[[int, int], None] = lambda *_: None,
        prepare: Prepare | None = None,
    ) -> Comparison:
        """`on_request` is told how many are done, of how many. `prepare` stands in for ours."""
        recording = Recording(text, self._api, self._model)
        result = Comparison(unknown_roles=recording.unknown_roles)
        before, after = (PromptCache(self._models, self._api, self._model) for _ in range(2))
        for done, (body, next_names) in enumerate(recording):
            on_request(done, len(recording))
            sent = self._with_breakpoints(body) if recording.uses_breakpoints else body
            try:
                prepared, edits = (prepare or self._prepare)(sent)
                result.edits = Counter(edit.action for edit in edits)
            except ContextError as error:
                if error.reason != Reason.BUDGET_TOO_SMALL:
                    raise
                prepared = sent
                result.refused += 1
            result.untouched.append(before.send(sent))
            result.prepared.append(after.send(prepared))
            known = [name for name in next_names if name in sent]
            result.names += len(known)
            result.names_in_sight += sum(name in prepared for name in known)
        return result

    def _prepare(self, body: str) -> tuple[str, Sequence[MessageEdit]]:
        done = self._run(body, self._options)
        return done.body.decode(), done.edits

    def _with_breakpoints(self, body: str) -> str:
        """As most clients do it: on the system prompt, and at the end."""
        options = PrepareOptions(
            model=self._model, cache_breakpoints=True, max_input_tokens=_NO_LIMIT
        )
        return self._run(body, options).body.decode()

    def _run(self, body: str, options: PrepareOptions) -> PreparedChat[bytes]:
        request = PrepareRequest(api=self._api, body=body, options=options)
        return self._preparer.prepare(request, self._cache)
