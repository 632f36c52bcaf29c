"""The steps of every call, in order: check, look up, schedule, run.

The gRPC servicer and the commands both come through here.
"""

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ..assembly import AssembledContext, Assembler, AssembleRequest
from ..chat import ChatPreparer, PreparedChat, PrepareRequest, newest_user_text
from ..errors import Reason, field_error
from ..formatter import ContextFormatter
from ..injection import Injection, InjectRequest, plan_injection
from ..settings import Settings
from ..sources.lookups import LookupKeys, combine
from ..sources.stores import Stores
from ..telemetry.record import BudgetFacts, InjectionFacts
from ..text import is_blank
from .admission import Admission, check_not_expired
from .calls import Call, Codec, Envelope
from .checks import body_limits, check_envelope, check_parts, check_text

AssembleCodec = Codec[AssembleRequest, AssembledContext]
InjectCodec = Codec[InjectRequest, Injection]
PrepareCodec = Codec[PrepareRequest, PreparedChat[str]]
R = TypeVar("R", AssembleRequest, PrepareRequest)

# Up to these sizes, the work takes less time than queueing it would.
_UNQUEUED_INJECTION_BYTES = 32 * 1024
_UNQUEUED_DECODING_BYTES = 512 * 1024
# Lookups stop in time for the work that follows, with a margin on its estimate, and for the network
# and the event loop's delays, which we cannot see.
_FINISH_FACTOR = 1.5
_REPLY_SECONDS = 0.008
# Lookups always get this share of the deadline. Otherwise one high estimate would stop all calls
# from finishing, and no later call could correct it.
_LEAST_LOOKUP_SHARE = 0.25
_AFTER_LOOKUPS = "assemble after lookups"


class Service:
    def __init__(self, settings: Settings, stores: Stores) -> None:
        self.admission = Admission()
        self._settings = settings
        self._stores = stores
        self.models = settings.model_table()
        formatter = ContextFormatter(settings.formatter_nonce_bytes)
        self._assembler = Assembler(formatter, self.models, settings.memory_share)
        self._preparer = ChatPreparer(formatter, self.models)

    async def assemble(self, codec: AssembleCodec, call: Call) -> bytes:
        return await self._budgeted(codec, call, self._run_assembly, "assemble")

    async def prepare(self, codec: PrepareCodec, call: Call) -> bytes:
        return await self._budgeted(codec, call, self._run_preparation, "prepare")

    async def _budgeted(self, codec: Any, call: Call, run: Any, task: str) -> bytes:
        def check() -> tuple[Envelope, LookupKeys | None]:
            envelope = self._check(codec, "recent_messages", call)
            options, ids = envelope.lookups, envelope.ids
            searching = replace(options, query="any").keys(ids.org_id, ids.agent_id, self._stores)
            if task == "prepare" and searching and is_blank(options.query):
                options = replace(options, query=newest_user_text(codec.request()))
            return envelope, options.keys(ids.org_id, ids.agent_id, self._stores)

        if call.size > _UNQUEUED_DECODING_BYTES:
            envelope, keys = await self.admission.run(check, call, "decode")
        else:
            envelope, keys = check()
        if keys:
            await self._look_up(keys, call)
        work = partial(run, codec, bool(envelope.lookups.directive_version_id), call)
        reply: bytes = await self.admission.run(work, call, _AFTER_LOOKUPS if keys else task)
        return reply

    async def inject(self, codec: InjectCodec, call: Call) -> bytes:
        run = partial(self._run_injection, codec, call)
        if call.size > _UNQUEUED_INJECTION_BYTES:
            return await self.admission.run(run, call, "inject")
        check_not_expired(call)
        return run()

    def _check(
        self, codec: AssembleCodec | InjectCodec, messages_path: str, call: Call
    ) -> Envelope:
        envelope = codec.envelope()
        call.record.note_ids(envelope.ids)
        call.record.counts = envelope.counts
        check_envelope(envelope, messages_path, self._settings)
        return envelope

    async def _look_up(self, keys: LookupKeys, call: Call) -> None:
        left = call.time_left()
        to_finish = _FINISH_FACTOR * self.admission.expected_seconds(call, _AFTER_LOOKUPS)
        seconds = max(left - to_finish - _REPLY_SECONDS, left * _LEAST_LOOKUP_SHARE)
        with self.admission.waiting_for_stores(call):
            await self._stores.look_up(keys, seconds, call.record.lookups)
        call.fetched = sum(lookup.result.characters for lookup in call.record.lookups)

    def _run_assembly(self, codec: AssembleCodec, expects_directive: bool, call: Call) -> bytes:
        request = codec.request()
        check_parts(request.recent_messages, "recent_messages", self._settings)
        check_text(request, call.size, self._settings)
        result = self._assembler.assemble(
            _with_found(request, expects_directive, call),
            any(one.source != "directive" for one in call.record.lookups),
        )
        call.record.budget = _budget_facts(result, result.messages_dropped)
        call.record.warnings = result.warnings
        return codec.reply(result, call)

    def _run_preparation(self, codec: PrepareCodec, expects_directive: bool, call: Call) -> bytes:
        request = codec.request()
        limits = body_limits(request, self._settings)
        request = replace(
            _with_found(request, expects_directive, call),
            mode=request.mode or combine(call.record.lookups).mode,
            memories_looked_up=any(one.source != "directive" for one in call.record.lookups),
        )
        result = self._preparer.prepare(request, limits)
        dropped = sum(edit.action == "dropped" for edit in result.edits)
        call.record.budget = _budget_facts(result, dropped)
        call.record.injection = InjectionFacts(mode=result.mode, applied=result.changed)
        call.record.warnings = result.warnings
        return codec.reply(result, call)

    def _run_injection(self, codec: InjectCodec, call: Call) -> bytes:
        self._check(codec, "messages", call)
        request = codec.request()
        check_parts(request.messages, "messages", self._settings)
        result = plan_injection(request)
        call.record.injection = InjectionFacts(mode=result.mode, applied=result.changes)
        call.record.warnings = result.warnings
        return codec.reply(result, call)


def _with_found(request: R, expects_directive: bool, call: Call) -> R:
    found = combine(call.record.lookups)
    if found.directive is not None:
        request = replace(request, directive=found.directive)
    elif expects_directive and is_blank(request.directive):
        rule = "must not be blank when directive_version_id is set"
        raise field_error("directive", rule, Reason.DIRECTIVE_MISSING)
    return replace(request, memories=found.memories) if found.memories else request


def _budget_facts(result: AssembledContext | PreparedChat[str], dropped: int) -> BudgetFacts:
    included = sum(used.exclusion == "included" for used in result.memories_used)
    return BudgetFacts(
        tokens=result.tokens_used,
        messages_dropped=dropped,
        memories_included=included,
        memories_dropped=len(result.memories_used) - included,
    )
