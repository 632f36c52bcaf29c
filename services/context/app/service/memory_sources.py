"""Whose a PrepareChat call's memories are, and whether it has any to look up."""

from msgspec import structs

from ..chat.conversation import Conversation
from ..chat.options import placement
from ..chat.values import PrepareRequest
from ..journal.owners import Whose
from ..journal.page import Past
from ..sources.lookups import LookupKeys
from .calls import Envelope, Job


def with_its_owner(request: PrepareRequest, envelope: Envelope, job: Job) -> PrepareRequest:
    """A memory may stay only where everyone who could send the conversation could be given it."""
    ids, via, given = envelope.ids, job.via, request.options.get("memories")
    # A gateway's user may be no more than the holder of a key that serves many people.
    is_unvouched = given and via.credential and via.memories not in ("owned", "fixed")
    user = "" if is_unvouched else envelope.lookups.user_id
    has_agents = ids.org_id and "hot_memories" in job.stores and (user or not given)
    whose = Whose(
        org_id=ids.org_id,
        user_id=user,
        agent_id=ids.agent_id if has_agents else "",
        session_id=ids.session_id,
        credential=via.credential,
        fixed_memories=ascii(given) if via.memories == "fixed" else "",
    )
    looked_up = envelope.lookups.uses_stored_memories(ids.org_id, ids.agent_id, job.stores)
    return structs.replace(
        request,
        via=via,
        whose=whose,
        team=ids.team,
        request_id=ids.request_id or job.request_id,
        memories_looked_up=looked_up,
    )


def lookups_for(
    request: PrepareRequest, conversation: Conversation, past: Past, envelope: Envelope, job: Job
) -> LookupKeys | None:
    """A turn's first step searches, and the journal has the result for its later ones."""
    options, ids = envelope.lookups, envelope.ids
    may_differ_by_step = placement(request.options) != "turn" and (options.query or ids.agent_id)
    has_them = past.chosen is not None and not may_differ_by_step
    if has_them or envelope.directive_only or conversation.asks_for_summary:
        options = structs.replace(options, has_memories=True)
    words = conversation.words if request.memories_looked_up and options.wants_search else ""
    return options.keys(ids.org_id, ids.agent_id, job.stores, words)
