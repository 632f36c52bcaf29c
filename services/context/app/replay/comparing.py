"""Prices a conversation's requests as they were sent, and as each trial would prepare them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ..apis.body import decode_again
from ..billing import Billing
from ..billing.usage import MILLION, Usage
from ..cache import Cache, TenantCache
from ..chat.options import PrepareOptions
from ..chat.prepare import ChatPreparer
from ..chat.values import PrepareRequest
from ..errors import ContextError, Reason, WarningName
from ..journal.in_memory import MemoryJournal
from ..journal.owners import Whose
from ..messages import MessageEdit
from ..tokens.models import ModelTable
from ..tokens.prices import Prices
from .estimating import Shortfall, with_edits
from .needs import Needs, needs_of
from .prompt_cache import PromptCache
from .recordings import Recording, Request, requests_up_to

_FILLER, _LONGEST_PROMPT = " the", 1_000_000  # tokens


class Prepared(NamedTuple):
    body: bytes
    edits: Sequence[MessageEdit] = ()
    warnings: Sequence[str] = ()


Trial = PrepareOptions | Callable[[bytes], Prepared]
"""Our options, or another program's way to prepare a body."""


class Charge(NamedTuple):
    """One request's input."""

    usage: Usage
    prices: Prices
    extra: float = 0
    """Dollars for what the provider ran beside it."""

    @property
    def dollars(self) -> float:
        """0 if the model has no known price."""
        return self.usage.dollars(self.prices) + self.extra

    @property
    def cost(self) -> float:
        """In tokens at the model's lowest price for input."""
        return self.dollars * MILLION / self.prices[0].input if self.prices else self.usage.cost()


@dataclass(slots=True)
class Comparison:
    untouched: list[Charge] = field(default_factory=list)
    prepared: list[Charge] = field(default_factory=list)
    output_dollars: list[float] = field(default_factory=list)
    """For each request whose output and price are known."""
    recorded: int = 0
    """Requests that have the provider's own usage."""
    edits: Counter[str] = field(default_factory=Counter)
    """In the last request, which has all of the earlier ones' too."""
    refused: int = 0
    """Requests that could not be made to fit. They count as sent untouched."""
    skipped: int = 0
    """Requests for which early clearing was off."""
    names: int = 0
    """That the agent's next calls used, and that the untouched request had."""
    names_in_sight: int = 0
    file_edits: int = 0
    """The agent's own."""
    rereads: int = 0
    """Of those, the ones that quoted a line which only the untouched request had."""

    def __iadd__(self, other: "Comparison") -> Self:
        for name in self.__slots__:
            value = getattr(self, name)
            value += getattr(other, name)
            setattr(self, name, value)
        return self

    @property
    def input_dollars(self) -> tuple[float, float] | None:
        """Untouched and prepared, for the requests whose model has a known price."""
        before, after = (sum(c.dollars for c in side) for side in (self.untouched, self.prepared))
        return (before, after) if any(charge.prices for charge in self.untouched) else None

    @property
    def bill(self) -> float:
        """For input, against sending everything."""
        before, after = self._weighed()
        return after / before if before else 1.0

    @property
    def saving(self) -> float:
        """As a share of the whole bill, or of that for input if no more is known."""
        before, after = self._weighed()
        return (before - after) / (before + sum(self.output_dollars) or 1)

    def _weighed(self) -> list[float]:
        """Both sides in dollars, with the average price for a model that has none."""
        priced = sum(charge.cost for charge in self.untouched if charge.prices)
        average = sum(charge.dollars for charge in self.untouched) / priced if priced else 1
        sides = self.untouched, self.prepared
        return [sum(one.dollars or average * one.cost for one in side) for side in sides]

    def note_needs(self, needs: Needs, prepared: bytes | None) -> None:
        """`prepared` is None if the body is as it was sent."""
        kept = needs if prepared is None else needs.within(prepared)
        self.names += len(needs.names)
        self.names_in_sight += len(kept.names)
        self.file_edits += len(needs.quotes)
        self.rereads += sum(a != b for a, b in zip(needs.quotes, kept.quotes, strict=True))


def total_of(comparisons: Sequence[Comparison]) -> Comparison:
    total = Comparison()
    for comparison in comparisons:
        total += comparison
    return total


class Replayer:
    def __init__(self, preparer: ChatPreparer, models: ModelTable, model: str = "") -> None:
        """`model` is followed, and not the one that a request names."""
        self._preparer, self._models, self._model = preparer, models, model
        self._cache = TenantCache(Cache())

    def compare(
        self,
        recording: Recording,
        trials: Sequence[Trial],
        on_request: Callable[[int, int], None] = lambda *_: None,
    ) -> list[Comparison]:
        """One for each trial. `on_request` is told how many are done, of how many."""
        api, requests = recording.api, recording.requests
        prompt, prompt_tokens = self._stand_in(recording)
        plain, shortfall = PromptCache(self._models, api.name), Shortfall(prompt_tokens)
        runs = [(trial, plain.empty_twin(), MemoryJournal(), Comparison()) for trial in trials]
        if requests[0].usage and requests[0].usage.read:  # it may be from a conversation's middle
            for earlier in list(requests_up_to(requests[0], api))[-2:-1]:
                name, sent = self._model or earlier.model, recording.body(earlier, prompt)
                plain.send(sent, name)
                for trial, cache, journal, _ in runs:
                    prepared = self._prepare(trial, journal, recording, earlier, sent)
                    cache.send(prepared.body if prepared else sent, name)
        for done, request in enumerate(requests):
            on_request(done, len(requests))
            name, sent = self._model or request.model, recording.body(request, prompt)
            for cache in (plain, *(run[1] for run in runs)):
                # With usage, the provider has said what its cache still had.
                cache.wait_until(request.time, may_expire=not request.usage)
            prices, before = self._models.resolve(name).prices, plain.send(sent, name)
            extras = request.reported.extras if request.reported and prices else ()
            extra = sum(one.dollars(prices, self._models)[0] for one in extras)
            untouched = Charge(request.usage or before, prices, extra)
            output = self._output_dollars(recording, request, prices)
            is_lower = request.usage and shortfall.has(request.usage, before)
            needs = needs_of(api, request.answer).within(sent)
            for trial, cache, journal, result in runs:
                prepared = self._prepare(trial, journal, recording, request, sent)
                result.refused += prepared is None
                body, edits, warnings = prepared or Prepared(sent)
                after = cache.send(body, name)
                if request.usage:
                    after = before if is_lower and after.total < before.total else after
                    after = with_edits(request.usage, before, after, prompt_tokens)
                result.untouched.append(untouched)
                result.prepared.append(Charge(after, prices, extra))
                result.output_dollars += output
                result.recorded += bool(request.usage)
                result.edits = Counter(edit.action for edit in edits) if prepared else result.edits
                result.skipped += WarningName.CLEARING_SKIPPED in warnings
                result.note_needs(needs, prepared=None if body == sent else body)
        if lower := shortfall.requests:
            recording.doubts.append(
                f"the usage of {lower:,} of its requests is already lower than their history, "
                "as if they had been cleared, so no saving is claimed for those"
            )
        return [result for *_, result in runs]

    def _prepare(
        self,
        trial: Trial,
        journal: MemoryJournal,
        recording: Recording,
        request: Request,
        body: bytes,
    ) -> Prepared | None:
        """None if it can't be made to fit."""
        if callable(trial):
            return trial(body)
        options = trial | {"model": self._model or request.model}
        if request.usage and not options.get("max_input_tokens"):
            options["on_overflow"] = "refuse"  # the provider took it, so its window is no limit
        whose = Whose(user_id="the log's" if options.get("memories") else "")
        try:
            asked = PrepareRequest(
                api=recording.api.name, body=body, options=options, whose=whose, time=request.time
            )
            done = self._preparer.prepare(asked, self._cache, journal)
        except ContextError as error:
            if error.reason != Reason.BUDGET_TOO_SMALL:
                raise
            return None
        return Prepared(done.body, done.edits, done.warnings)

    def _stand_in(self, recording: Recording) -> tuple[str, int]:
        """For a prompt that is not logged, and its tokens: what the first usage leaves over."""
        first = next((request for request in recording.requests if request.usage), None)
        if not (recording.lacks_prompt and first and first.usage):
            return "", 0
        name = self._model or first.model
        logged = PromptCache(self._models, recording.api.name).send(recording.body(first), name)
        tokens = max(0, min(first.usage.total - logged.total, _LONGEST_PROMPT))
        each = self._billing(recording, name).text(_FILLER * 1000) / 1000
        return _FILLER * round(tokens / each), tokens

    def _output_dollars(
        self, recording: Recording, request: Request, prices: Prices
    ) -> list[float]:
        """Empty if they are not known."""
        if not ((reported := request.reported) and prices and prices[0].output is not None):
            return []
        tokens = reported.output
        if recording.has_stub_counts:
            billing = self._billing(recording, self._model or request.model)
            costs = (billing.item(recording.api.read(decode_again(d), "")) for d in request.answer)
            counted = sum(cost.tokens + cost.reasoning for cost in costs)
            tokens = counted if tokens < counted / 2 else tokens
        return [reported._replace(output=tokens).dollars(prices, self._models)[1]] * bool(tokens)

    def _billing(self, recording: Recording, model: str) -> Billing:
        return Billing(self._models.resolve(model), recording.api.vendor)
