"""Prepares a recording's requests for early clearing alone, in time linear in their number.

PrepareChat retraces a whole conversation on each call. But one retracing of the last request passes
through every earlier one's cut, so here each stretch of requests that extend one another is read
and retraced once. That serves only where clearing is the one edit. A test holds the result to that
of preparing each request in full.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

from msgspec.structs import replace

from ..apis.api import Api
from ..apis.body import decode_again, encode
from ..base.cache import TenantCache
from ..chat.breakpoints import Breakpoints, cache_lifetime
from ..chat.changes import Changes
from ..chat.clearing import Clearer
from ..chat.conversation import Item
from ..chat.directive import inject_directive
from ..chat.fitting import Fitting
from ..chat.options import PrepareOptions
from ..chat.outlining import exact_digest
from ..chat.reading import Chat
from ..chat.thinking import Thinking
from ..chat.values import PrepareRequest
from ..journal.entries import PastCall
from ..journal.page import NO_PAST
from ..tokens.models import ModelTable
from ..trimming.room import UNLIMITED
from .recordings import Recording, Request, Variant, shared_start


class Stretch:
    """Requests with one frame, each of which starts as the last does."""

    def __init__(
        self,
        recording: Recording,
        requests: list[Request],
        before: "Stretch | None",
        models: ModelTable,
        cache: TenantCache,
    ) -> None:
        self.last = last = requests[-1]
        self._requests = requests
        options = PrepareOptions(model=last.model)
        asked = PrepareRequest(api=recording.api.name, body=recording.body(last), options=options)
        self._chat = chat = Chat(asked, models, cache)
        conversation, tools = chat.conversation, chat.budget.tools
        self._items = conversation.settled
        self._binds = Thinking(conversation, chat.models, NO_PAST, strips_betas=False).is_bound
        thoughts = (item for item in self._items if self._binds and item.has("reasoning"))
        self._first_thought = next((item.index or 0 for item in thoughts), last.size)
        self._clearer = Clearer(conversation, chat.budget.billing, cache)
        breakpoints = Breakpoints(conversation, chat.models.ruling, tools.breakpoints, {})
        self._room_for_cuts = breakpoints.room_for_cuts
        self._changes = Changes(conversation, tools.digest, asked)
        digests, lifetime = self._changes.digests(0), cache_lifetime(conversation)
        self._call = PastCall(answers=0, time=last.time, digests=digests, lifetime=lifetime)
        self._cold: dict[int, int] = dict(self._free_moments(before))

    @property
    def clears_plainly(self) -> bool:
        """Whether its results may be cleared, and that would call for no further edit."""
        conversation = self._chat.conversation
        may_cite = any(item.has("document") for item in self._items)
        is_special = may_cite or conversation.layout.reply.is_json or conversation.asks_for_summary
        return conversation.leeway.may_trim and not is_special

    def prepared(self, options: PrepareOptions) -> Iterator[Variant]:
        chat, conversation = self._chat, self._chat.conversation
        directive, cold = inject_directive(conversation, {}), list(self._cold.values())
        fitting = Fitting(
            conversation, chat.budget, directive, options, self._clearer, "pass", cold
        )
        steps = fitting.early_clearings(binds_thinking=self._binds)
        items, cleared = list(self.last.items), set[int]()
        step, cuts, thoughtless = next(steps, None), list[int](), 0
        first_cold = min(self._cold, default=UNLIMITED)
        for request in self._requests:
            sent, size = request.items, request.size
            while step and (self._items[step.last].index or 0) < size:
                for at, positions in step.cleared.items():
                    index = (item := self._items[at]).index or 0
                    items[index] = (
                        self._clearer.cleared(item, positions) if positions else item.data
                    )
                    (cleared.add if positions else cleared.discard)(index)
                if step.cleared and self._binds:
                    self._remove_thinking(items, self._items[thoughtless : step.last + 1])
                    thoughtless = step.last + 1
                cuts = [self._items[at].index or 0 for at in step.early_cuts]
                step = next(steps, None)
            sent = items[: size - 1] + sent[-1:] if cleared else sent
            for cut in cuts[: self._room_for_cuts]:
                sent[cut] = self._marked(sent[cut])
            is_waiting = self._first_thought < size < first_cold
            is_off = conversation.layout.upkeep == "clears" or is_waiting
            sent = list(filter(None, sent)) if thoughtless else sent
            yield Variant(request.frame, sent, {"cleared": len(cleared)}, skipped_clearing=is_off)

    def _free_moments(self, before: "Stretch | None") -> Iterator[tuple[int, int]]:
        """The size and the number of each request that the journal would have found one at."""
        first, last = self._requests[0].size, None
        numbers = {(item.index or 0) + 1: item.answers for item in self._items}
        if before:
            yield from (one for one in before._cold.items() if one[0] <= first)
            last = before._call if first >= before.last.size else None
        is_free = partial(self._changes.is_free_moment, binds_thinking=self._binds)
        for request in self._requests:
            number = numbers.get(request.size)
            if last and number is not None and is_free(number, last, request.time):
                yield request.size, number
            last = replace(self._call, time=request.time)

    def _remove_thinking(self, items: list[bytes], among: Sequence[Item]) -> None:
        """One that has nothing else is left empty."""
        for item in (item for item in among if item.has("reasoning")):
            rest = self._chat.conversation.api.without_reasoning(
                decode_again(items[item.index or 0])
            )
            items[item.index or 0] = encode(rest) if rest else b""

    def _marked(self, data: bytes) -> bytes:
        conversation, value = self._chat.conversation, decode_again(data)
        point = conversation.layout.cache.breakpoint
        conversation.api.add_breakpoint(value, conversation.family, point, before_end=False)
        return encode(value)


def stretches_of(
    recording: Recording, requests: list[Request], models: ModelTable, cache: TenantCache
) -> Iterator[Stretch]:
    groups, stretch = [requests[:1]], None
    for last, request in pairwise(requests):
        is_alike = (request.frame, request.model) == (last.frame, last.model)
        if not (is_alike and _extends(recording.api, request.items, last.items)):
            groups.append([])
        groups[-1].append(request)
    for group in groups:
        yield (stretch := Stretch(recording, group, stretch, models, cache))


def _extends(api: Api, new: list[bytes], old: list[bytes]) -> bool:
    """A client may take its breakpoint off what was the last item."""
    if len(new) < len(old) or (shared := shared_start(old, new)) < max(1, len(old) - 1):
        return False
    differing = (old[-1], new[shared]) if shared < len(old) else ()
    return len({exact_digest(api.read(decode_again(data), "body")) for data in differing}) <= 1
