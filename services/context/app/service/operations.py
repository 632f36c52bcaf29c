"""The CPU work of a call: decode, check, run the operation, encode. It does no I/O.

A worker process runs this for the server, and the commands run it themselves.
"""

from dataclasses import replace
from typing import Any

from msgspec import structs

from ..assembly import AssembledContext, Assembler, AssembleRequest
from ..base.cache import Cache, TenantCache
from ..base.messages import check_bodies
from ..base.text import canonical_id, is_blank, is_id
from ..billing.receipts import bill
from ..chat.directive_only import add_directive_only, read_uncounted
from ..chat.prepare import ChatPreparer
from ..chat.reading import Chat, page_of
from ..chat.values import PreparedChat, PrepareRequest
from ..errors import ContextError, Reason, field_error
from ..formatter import ContextFormatter
from ..gateway.outcomes import needs_directive
from ..injection import InjectRequest, injected
from ..journal.page import NO_PAST
from ..markup.memory_tags import NonceKey
from ..sources.lookups import LookupResult, combine
from ..telemetry.record import BudgetFacts, ChatFacts, Facts, Ids, InjectionFacts, describe_failure
from ..tokens.families import family_of
from .calls import AskJournal, Codec, Envelope, ForgetRequest, Job, JobResult, UsageReports
from .checks import check_envelope, check_parts, check_text
from .job_settings import JobSettings
from .memory_sources import lookups_for, with_its_owner

_MOST_IDS = 50  # of memories, in a log line


class Operations:
    def __init__(self, settings: JobSettings) -> None:
        self._settings, self.models, self.cache = settings, settings.model_table(), Cache()
        formatter = ContextFormatter(settings.nonce_bytes)
        self._assembler = Assembler(formatter, self.models, settings.memory_share)
        key = NonceKey(settings.nonce_key, settings.nonce_bytes)
        self.preparer = ChatPreparer(self.models, key)

    def run(self, job: Job, ask_journal: AskJournal = lambda _: None) -> JobResult:
        facts = Facts()
        try:
            return self._run(job, facts, ask_journal)
        except ContextError as error:
            return JobResult(facts, error.with_traceback(None))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic in a Rust extension is no Exception
            facts.failure = describe_failure(error)
            return JobResult(facts, ContextError(Reason.INTERNAL, "internal error"))

    def _run(self, job: Job, facts: Facts, ask_journal: AskJournal) -> JobResult:
        codec = job.codec(job.payload, self._settings)
        facts.note_ids(codec.envelope.ids)
        facts.note_ids(Ids(directive_version_id=combine(job.lookups).version_id))
        facts.counts = codec.envelope.counts
        check_envelope(codec.envelope, self._settings.limits)
        match request := codec.request():
            case ForgetRequest():
                return JobResult(facts, codec.reply(None, job), request)
            case UsageReports():
                facts.billed = [bill(*report, self.models) for report in request.reports]
                return JobResult(facts, codec.reply(None, job))
            case InjectRequest():
                return self._inject(request, codec, job, facts)
            case AssembleRequest():
                return self._assemble(request, codec, job, facts)
            case _:
                return self._prepare(request, codec, job, facts, ask_journal)

    def _inject(
        self, request: InjectRequest[Any], codec: Codec, job: Job, facts: Facts
    ) -> JobResult:
        check_parts(request.messages, "messages", self._settings.limits)
        check_bodies(request.messages, "messages")
        injection = injected(request)
        facts.injection = InjectionFacts(mode=injection.mode, applied=injection.changed)
        facts.warnings = injection.warnings
        facts.note_directive(request.directive, is_present=injection.directive_present)
        return JobResult(facts, codec.reply(injection, job))

    def _assemble(
        self, request: AssembleRequest, codec: Codec, job: Job, facts: Facts
    ) -> JobResult:
        envelope, limits = codec.envelope, self._settings.limits
        asked = envelope.ids.org_id, envelope.ids.agent_id, job.stores
        if not job.lookups and (keys := envelope.lookups.keys(*asked)):
            return JobResult(facts, keys)
        check_parts(request.recent_messages, "recent_messages", limits)
        check_text(request, limits)
        request = replace(request, **_fields(combine(job.lookups), request.directive, envelope))
        cache, looked_up = self._cache(envelope, job), envelope.lookups.uses_stored_memories(*asked)
        result = self._assembler.assemble(request, cache, looked_up)
        facts.note_directive(request.directive, is_present=bool(result.directive_tokens))
        facts.budget, facts.warnings = _budget_facts(result, cache), result.warnings
        return JobResult(facts, codec.reply(result, job))

    def _prepare(
        self, request: PrepareRequest, codec: Codec, job: Job, facts: Facts, ask: AskJournal
    ) -> JobResult:
        envelope, cache = codec.envelope, self._cache(codec.envelope, job)
        request = with_its_owner(request, envelope, job)
        if envelope.directive_only:
            chat, (conversation, models) = None, read_uncounted(request, self.models)
        else:
            chat = Chat(request, self.models, cache, self._settings.limits)
            conversation, models = chat.conversation, chat.models

        page, past = page_of(conversation, request) if job.has_journal else None, NO_PAST
        if page:
            if not (answer := job.from_journal or ask(page.question)):
                return JobResult(facts, page.question)
            past = page.read(answer)
        if not job.lookups and (keys := lookups_for(request, conversation, past, envelope, job)):
            return JobResult(facts, keys)

        found = combine(job.lookups)
        options: Any = {
            **request.options,
            **_fields(found, request.options.get("directive") or "", envelope),
            "mode": request.options.get("mode") or found.mode,
        }
        failed = any(one.outcome != "ok" for one in job.lookups if one.source != "directive")
        request = structs.replace(request, options=options, lookup_failed=failed)
        if not chat:
            done = add_directive_only(request, (conversation, models), was_edited=past.was_edited)
            return JobResult(facts, codec.reply(done, job))
        result, receipt, added, update = self.preparer.finish(chat, request, page, past)
        ids = list(filter(is_id, added))[:_MOST_IDS] or None
        facts.chat = ChatFacts(receipt.conversation, result.cache_break, ids)
        facts.injection = InjectionFacts(mode=result.mode, applied=result.changed)
        facts.note_directive(options["directive"], is_present=result.directive_present)
        if facts.directive == "absent" and not needs_directive(request):
            facts.directive = "none"
        facts.budget, facts.warnings = _budget_facts(result, cache), result.warnings
        return JobResult(facts, codec.reply(result, job), update)

    def _cache(self, envelope: Envelope, job: Job) -> TenantCache:
        org, user = canonical_id(envelope.ids.org_id), envelope.lookups.user_id
        return TenantCache(self.cache, (org, user, job.via.credential))


def _fields(found: LookupResult, directive: str, envelope: Envelope) -> dict[str, Any]:
    """The request's directive and memories, once those that were looked up are added."""
    if found.directive is not None:
        directive = found.directive
    elif envelope.lookups.directive_version_id and is_blank(directive):
        rule = "must not be blank when directive_version_id is set"
        raise field_error("directive", rule, Reason.DIRECTIVE_MISSING)
    return {"directive": directive, **({"memories": found.memories} if found.memories else {})}


def _budget_facts(result: AssembledContext | PreparedChat[Any], cache: TenantCache) -> BudgetFacts:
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
