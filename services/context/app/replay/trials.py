"""Prepares a recording's requests in each of the ways that are to be compared."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, tee

from ..base.cache import TenantCache
from ..chat.options import PrepareOptions
from ..chat.prepare import ChatPreparer
from ..chat.values import PrepareRequest
from ..errors import ContextError, Reason, WarningName
from ..journal.in_memory import MemoryJournal
from ..journal.owners import Whose
from .recordings import Recording, Request, Variant, split
from .retracing import Stretch, stretches_of

Trial = PrepareOptions | Callable[[bytes], bytes]
"""Our options, or another program's way to prepare a body."""

_OF_CLEARING = {
    "clear_above_tokens",
    "keep_results",
    "keep_tools",
    "keep_latest_tools",
    "on_overflow",
}


class Trials:
    def __init__(
        self,
        preparer: ChatPreparer,
        recording: Recording,
        requests: list[Request],
        cache: TenantCache,
    ) -> None:
        self._preparer, self._recording, self._requests = preparer, recording, requests
        self._cache = cache

    def run(self, trials: Sequence[Trial]) -> list[Iterator[Variant | None]]:
        """For each trial, each request in turn. None is for one that can't be made to fit."""
        quick = [number for number, trial in enumerate(trials) if self._only_clears(trial)]
        shared = dict(zip(quick, tee(self._stretches(), len(quick)), strict=True))
        return [self._run(trial, shared.get(number)) for number, trial in enumerate(trials)]

    def _run(self, trial: Trial, stretches: Iterator[Stretch] | None) -> Iterator[Variant | None]:
        if callable(trial):
            api, bodies = self._recording.api, map(self._recording.body, self._requests)
            return (Variant(*split(api, trial(body.encoded()), "")) for body in bodies)
        if stretches:
            return chain.from_iterable(one.prepared(trial) for one in stretches)
        journal = MemoryJournal()
        return (self._in_full(trial, request, journal) for request in self._requests)

    def _only_clears(self, trial: Trial) -> bool:
        if callable(trial) or not trial.get("clear_above_tokens") or trial.keys() - _OF_CLEARING:
            return False
        return self._needs_no_other_edit

    @cached_property
    def _needs_no_other_edit(self) -> bool:
        """Such as escaping, or fitting the window or a cap on images."""

        def is_left_alone(request: Request) -> bool:
            variant = self._in_full({}, request, None)
            return bool(variant and not variant.edits)

        return all(one.clears_plainly and is_left_alone(one.last) for one in self._stretches())

    def _stretches(self) -> Iterator[Stretch]:
        return stretches_of(self._recording, self._requests, self._preparer.models, self._cache)

    def _in_full(
        self, trial: PrepareOptions, request: Request, journal: MemoryJournal | None
    ) -> Variant | None:
        options, api = trial | {"model": request.model}, self._recording.api
        if request.usage and not options.get("max_input_tokens"):
            options["on_overflow"] = "refuse"  # the provider took it, so its window is no limit
        asked = PrepareRequest(
            api=api.name,
            body=self._recording.body(request),
            options=options,
            whose=Whose(user_id="the log's" if options.get("memories") else ""),
            time=request.time,
        )
        try:
            done = self._preparer.prepare(asked, self._cache, journal)
        except ContextError as error:
            if error.reason != Reason.BUDGET_TOO_SMALL:
                raise
            return None
        edits = Counter[str](edit.action for edit in done.edits)
        skipped = WarningName.CLEARING_SKIPPED in done.warnings
        return Variant(*split(api, done.body, request.model), edits, skipped)
