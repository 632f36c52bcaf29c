"""Prices a recording's requests as they were sent, and as each trial would prepare them."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from operator import ne

from msgspec.structs import replace

from ..apis.body import decode_again
from ..base.cache import Cache, TenantCache
from ..billing import Billing
from ..billing.usage import Usage
from ..chat.prepare import ChatPreparer
from ..tokens.prices import Prices
from .advice import THRESHOLDS, reads_cheaply
from .estimating import Shortfall, with_edits
from .figures import Charge, Comparison
from .needs import needs_of
from .prompt_cache import PromptCache
from .recordings import Recording, Request, Variant, requests_up_to
from .trials import Trial, Trials

_FILLER, _LONGEST_PROMPT = " the", 1_000_000  # tokens


class Replayer:
    def __init__(self, preparer: ChatPreparer, model: str = "") -> None:
        """`model` is followed, and not the one that a request names."""
        self._preparer, self._models, self._model = preparer, preparer.models, model

    def compare(
        self, recording: Recording, trials: Sequence[Trial], on_request: Callable[[], object] = int
    ) -> list[Comparison]:
        """One for each trial. It may add to the recording's doubts."""
        totals = [Comparison() for _ in trials]
        for each in self.by_request(recording, trials):
            for total, one in zip(totals, each, strict=True):
                if not one.refused:  # each request has the edits of those before it
                    total.edits.clear()
                total += one
            on_request()
        return totals

    def by_request(
        self, recording: Recording, trials: Sequence[Trial]
    ) -> Iterator[list[Comparison]]:
        prompt, prompt_tokens = self._stand_in(recording)
        requests = self._as_sent(recording, prompt)
        plain, shortfall = PromptCache(self._models, recording.api.name), Shortfall(prompt_tokens)
        ways = Trials(self._preparer, recording, requests, TenantCache(Cache()))
        runs = [(each, plain.empty_twin()) for each in ways.run(trials)]
        for number, request in enumerate(requests, len(recording.requests) - len(requests)):
            sent, usage, found = Variant(request.frame, request.items), request.usage, []
            before = _billed(plain, request, sent)
            is_lower = usage and shortfall.has(usage, before)
            needs = needs_of(recording.api, request.answer).within(sent.items)
            untouched, charge = self._untouched(recording, request, usage or before)
            for each, prompt_cache in runs:
                prepared = next(each)
                after = _billed(prompt_cache, request, variant := prepared or sent)
                if usage:
                    after = before if is_lower and after.total < before.total else after
                    after = with_edits(usage, before, after, prompt_tokens)
                kept = needs if variant.items == sent.items else needs.within(variant.items)
                outcome = dataclasses.replace(
                    untouched,
                    prepared=charge(after),
                    refused=int(prepared is None),
                    skipped=int(variant.skipped_clearing),
                    edits=Counter(variant.edits),
                    names=len(needs.names),
                    names_in_sight=len(kept.names),
                    file_edits=len(needs.quotes),
                    rereads=sum(map(ne, needs.quotes, kept.quotes)),
                )
                found.append(outcome)
            if number >= 0:
                yield found
        if shortfall.requests:
            recording.doubts.append(
                f"the usage of {shortfall.requests:,} of its requests is already lower than their "
                "history, as if they had been cleared, so no saving is claimed for those"
            )

    def _untouched(
        self, recording: Recording, request: Request, usage: Usage
    ) -> tuple[Comparison, Callable[[Usage], Charge]]:
        """The figures that no trial changes, and what the request would cost with other usage."""
        prices = self._models.resolve(request.model).prices
        extras = request.reported.extras if request.reported and prices else ()
        extra = sum(one.dollars(prices, self._models)[0] for one in extras)
        charge = partial(Charge.of, prices=prices, extra=extra)
        untouched, output = charge(usage), self._output_dollars(recording, request, prices)
        return Comparison(
            untouched=untouched,
            output_dollars=output or 0,
            priced_outputs=int(output is not None),
            requests=1,
            priced=int(bool(prices)),
            recorded=int(bool(request.usage)),
            short_cost=untouched.cost * (usage.total < THRESHOLDS[0]),
            cheaply_read_cost=untouched.cost * reads_cheaply(prices),
        ), charge

    def _as_sent(self, recording: Recording, prompt: str) -> list[Request]:
        """If the real cache was warm, a request that is not counted comes first, to warm ours."""
        first, framed = recording.requests[0], cache(partial(recording.with_prompt, prompt=prompt))
        earlier = [recording.opening] if recording.opening else []
        if not earlier and first.usage and first.usage.read:
            earlier = list(requests_up_to(first, recording.api))[-2:-1]
        requests = [replace(one, reported=None, time=0) for one in earlier] + recording.requests
        return [
            replace(
                one,
                model=self._model or one.model,
                frame=framed(one.frame) if prompt else one.frame,
            )
            for one in requests
        ]

    def _stand_in(self, recording: Recording) -> tuple[str, int]:
        """For a prompt that is not logged, and its tokens: what the first usage leaves over."""
        requests = [recording.opening, *recording.requests]
        first = next((one for one in requests if one and one.usage), None)
        if not (recording.lacks_prompt and first and first.usage):
            return "", 0
        name = self._model or first.model
        logged = PromptCache(self._models, recording.api.name).send(recording.body(first), name)
        tokens = max(0, min(first.usage.total - logged.total, _LONGEST_PROMPT))
        each = self._billing(recording, name).text(_FILLER * 1000) / 1000
        return _FILLER * round(tokens / each), tokens

    def _output_dollars(
        self, recording: Recording, request: Request, prices: Prices
    ) -> float | None:
        if not ((reported := request.reported) and prices and prices[0].output is not None):
            return None
        tokens = reported.output
        if recording.has_stub_counts:
            billing = self._billing(recording, request.model)
            costs = (billing.item(recording.api.read(decode_again(d), "")) for d in request.answer)
            counted = sum(cost.tokens + cost.reasoning for cost in costs)
            tokens = counted if tokens < counted / 2 else tokens
        return reported._replace(output=tokens).dollars(prices, self._models)[1] if tokens else None

    def _billing(self, recording: Recording, model: str) -> Billing:
        return Billing(self._models.resolve(model), recording.api.vendor)


def _billed(cache: PromptCache, request: Request, variant: Variant) -> Usage:
    # With usage, the provider has said what its cache still had.
    cache.wait_until(request.time, may_expire=not request.usage)
    return cache.send_parts(variant.frame, variant.items, request.model)
