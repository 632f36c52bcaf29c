"""Prices a recording's requests as they were sent, and as each trial would prepare them."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial

from msgspec.structs import replace

from ..apis.body import decode_again
from ..base.cache import Cache, TenantCache
from ..billing import Billing
from ..chat.prepare import ChatPreparer
from ..tokens.prices import Prices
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
        prompt, prompt_tokens = self._stand_in(recording)
        requests = self._as_sent(recording, prompt)
        plain, shortfall = PromptCache(self._models, recording.api.name), Shortfall(prompt_tokens)
        ways = Trials(self._preparer, recording, requests, TenantCache(Cache()))
        runs = [(each, plain.empty_twin(), Comparison()) for each in ways.run(trials)]
        for number, request in enumerate(requests, len(recording.requests) - len(requests)):
            for one in (plain, *(run[1] for run in runs)):
                # With usage, the provider has said what its cache still had.
                one.wait_until(request.time, may_expire=not request.usage)
            before = plain.send_parts(request.frame, request.items, request.model)
            prices = self._models.resolve(request.model).prices
            extras = request.reported.extras if request.reported and prices else ()
            extra = sum(one.dollars(prices, self._models)[0] for one in extras)
            untouched = Charge(request.usage or before, prices, extra)
            output = self._output_dollars(recording, request, prices)
            is_lower = request.usage and shortfall.has(request.usage, before)
            needs = needs_of(recording.api, request.answer).within(request.items)
            for each, prompt_cache, result in runs:
                prepared = next(each)
                frame, items, edits, skipped = prepared or Variant(request.frame, request.items)
                after = prompt_cache.send_parts(frame, items, request.model)
                if number < 0:
                    continue
                if request.usage:
                    after = before if is_lower and after.total < before.total else after
                    after = with_edits(request.usage, before, after, prompt_tokens)
                result.untouched.append(untouched)
                result.prepared.append(Charge(after, prices, extra))
                result.output_dollars += output
                result.recorded += bool(request.usage)
                result.refused += prepared is None
                result.edits = Counter(edits) if prepared else result.edits
                result.skipped += skipped
                result.note_needs(needs, needs if items == request.items else needs.within(items))
            if number >= 0:
                on_request()
        if shortfall.requests:
            recording.doubts.append(
                f"the usage of {shortfall.requests:,} of its requests is already lower than their "
                "history, as if they had been cleared, so no saving is claimed for those"
            )
        return [result for *_, result in runs]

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
    ) -> list[float]:
        """Empty if they are not known."""
        if not ((reported := request.reported) and prices and prices[0].output is not None):
            return []
        tokens = reported.output
        if recording.has_stub_counts:
            billing = self._billing(recording, request.model)
            costs = (billing.item(recording.api.read(decode_again(d), "")) for d in request.answer)
            counted = sum(cost.tokens + cost.reasoning for cost in costs)
            tokens = counted if tokens < counted / 2 else tokens
        return [reported._replace(output=tokens).dollars(prices, self._models)[1]] * bool(tokens)

    def _billing(self, recording: Recording, model: str) -> Billing:
        return Billing(self._models.resolve(model), recording.api.vendor)
