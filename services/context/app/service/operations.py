"""The CPU work of a call: decode, check, run the operation, encode. It does no I/O.

A worker process runs this for the server, and the commands run it themselves.
"""

from dataclasses import replace
from typing import Any

from msgspec import structs

from ..assembly import AssembledContext, Assembler, AssembleRequest
from ..cache import Cache, TenantCache
from ..chat.prepare import ChatPreparer, add_directive_only
from ..chat.turn import turn_of
from ..chat.values import PreparedChat, PrepareRequest
from ..errors import ContextError, Reason, field_error
from ..formatter import ContextFormatter
from ..gateway.outcomes import needs_directive
from ..injection import InjectRequest, plan_injection
from ..markup.memory_tags import NonceKey
from ..sources.lookups import SEARCHES, LookupKeys, LookupResult, canonical_id, combine
from ..telemetry.record import BudgetFacts, Facts, InjectionFacts, describe_failure, fate_of
from ..text import is_blank
from ..tokens.families import family_of
from .calls import Codec, Envelope, Job, JobResult, Parcel
from .checks import check_envelope, check_parts, check_text
from .job_settings import JobSettings


class Operations:
    def __init__(self, settings: JobSettings) -> None:
        self._settings, self.models, self.cache = settings, settings.model_table(), Cache()
        formatter = ContextFormatter(settings.nonce_bytes)
        self._assembler = Assembler(formatter, self.models, settings.memory_share)
        key = NonceKey(settings.nonce_key, settings.nonce_bytes)
        self.preparer = ChatPreparer(formatter, self.models, key)

    def run(self, job: Job) -> JobResult:
        facts = Facts()
        try:
            return JobResult(facts, self._run(job, facts))
        except ContextError as error:
            return JobResult(facts, error.with_traceback(None))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic in a Rust extension is no Exception
            facts.failure = describe_failure(error)
            return JobResult(facts, ContextError(Reason.INTERNAL, "internal error"))

    def _run(self, job: Job, facts: Facts) -> bytes | Parcel | LookupKeys:
        codec, limits = job.codec(job.payload, self._settings), self._settings.limits
        envelope = codec.envelope
        facts.note_ids(envelope.ids)
        facts.counts = envelope.counts
        check_envelope(envelope, limits)
        if not job.lookups and (keys := _keys_to_look_up(codec, job)):
            return keys

        request = codec.request()
        if isinstance(request, InjectRequest):
            check_parts(request.messages, "messages", limits)
            injection = plan_injection(request)
            facts.injection = InjectionFacts(mode=injection.mode, applied=injection.changes)
            facts.warnings = injection.warnings
            facts.directive = fate_of(request.directive, is_present=injection.directive_present)
            return codec.reply(injection, job)

        ids = envelope.ids
        tenant = canonical_id(ids.org_id), envelope.lookups.user_id, job.credential
        found, cache = combine(job.lookups), TenantCache(self.cache, tenant)
        looked_up = envelope.lookups.uses_stored_memories(ids.org_id, ids.agent_id, job.stores)
        result: AssembledContext | PreparedChat[bytes]
        if isinstance(request, AssembleRequest):
            check_parts(request.recent_messages, "recent_messages", limits)
            check_text(request, limits)
            request = replace(request, **_fields(found, request.directive, envelope))
            result = self._assembler.assemble(request, cache, looked_up)
            facts.directive = fate_of(request.directive, is_present=bool(result.directive_tokens))
        else:
            options: Any = {
                **request.options,
                **_fields(found, request.options.get("directive") or "", envelope),
                "mode": request.options.get("mode") or found.mode,
            }
            request = structs.replace(request, options=options, memories_looked_up=looked_up)
            if envelope.directive_only:
                return codec.reply(add_directive_only(request), job)
            result = self.preparer.prepare(request, cache, limits)
            facts.injection = InjectionFacts(mode=result.mode, applied=result.changed)
            facts.directive = fate_of(options["directive"], is_present=result.directive_present)
            if facts.directive == "absent" and not needs_directive(request):
                facts.directive = "none"
        facts.budget, facts.warnings = _budget_facts(result, cache), result.warnings
        return codec.reply(result, job)


def _keys_to_look_up(codec: Codec, job: Job) -> LookupKeys | None:
    options, ids, stores = codec.envelope.lookups, codec.envelope.ids, job.stores
    if codec.envelope.directive_only:
        options = structs.replace(options, has_memories=True)
    searches = any(one in SEARCHES for one in options.sources(ids.org_id, ids.agent_id, stores))
    if searches and isinstance(request := codec.request(), PrepareRequest):
        options = structs.replace(options, turn=turn_of(request))
    return options.keys(ids.org_id, ids.agent_id, stores)


def _fields(found: LookupResult, directive: str, envelope: Envelope) -> dict[str, Any]:
    """The request's directive and memories, once those that were looked up are added."""
    if found.directive is not None:
        directive = found.directive
    elif envelope.lookups.directive_version_id and is_blank(directive):
        rule = "must not be blank when directive_version_id is set"
        raise field_error("directive", rule, Reason.DIRECTIVE_MISSING)
    return {"directive": directive, **({"memories": found.memories} if found.memories else {})}


def _budget_facts(
    result: AssembledContext | PreparedChat[bytes], cache: TenantCache
) -> BudgetFacts:
    included = sum([used.exclusion == "included" for used in result.memories_used])
    actions = [edit.action for edit in result.edits]
    return BudgetFacts(
        model_entry=result.model_entry,
        family=family_of(result.model_entry or "").name,
        token_limit=result.token_limit,
        tokens=result.tokens_used,
        tokens_saved=sum([edit.tokens_saved for edit in result.edits if edit.action != "escaped"]),
        messages_dropped=actions.count("dropped"),
        messages_cleared=actions.count("cleared"),
        messages_clipped=actions.count("clipped"),
        messages_escaped=actions.count("escaped"),
        memories_included=included,
        memories_dropped=len(result.memories_used) - included,
        count_cache_hits=cache.hits,
        count_cache_misses=cache.misses,
    )
