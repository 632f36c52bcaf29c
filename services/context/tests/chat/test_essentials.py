"""No budget can cost a body its directive, its opening system text or its newest request."""

import json
import random
import re
from collections import Counter

import pytest

from ibex_context import ContextError, Message
from ibex_context.apis.body import Body
from ibex_context.chat import fitting
from ibex_context.chat.conversation import Conversation
from ibex_context.trimming.stable import Cut
from tests.support.blocks import say, text, words
from tests.support.conversations import Step, body_of
from tests.support.provider_rules import APIS, ARRAY
from tests.support.seeded import any_options, any_speakers

DIRECTIVE, SYSTEM = "Never restart a node.", "You are the help desk."


def after_a_greeting(api):
    steps = [Step("Hi!", user=words(1100)), Step("ok", user="Thanks")]
    body = body_of(api, "Unsent.", steps, system=SYSTEM)
    return body | {ARRAY[api]: [item for item in body[ARRAY[api]] if "Unsent." not in str(item)]}


@pytest.mark.parametrize("mode", ["system_first", "system_append", "user_prepend"])
@pytest.mark.parametrize("api", APIS)
def test_they_outlast_trimming_when_the_assistant_speaks_first(prepare, api, mode):
    done = prepare(
        after_a_greeting(api), api, directive=DIRECTIVE, mode=mode, max_input_tokens=1000
    )
    assert [json.dumps(done.body).count(one) for one in (DIRECTIVE, SYSTEM, "Thanks")] == [1, 1, 1]
    assert done.directive_present
    assert done.edits


def test_they_outlast_trimming_after_a_compaction(prepare):
    summary = say("assistant", [{"type": "compaction", "content": "So far."}, text("Go on.")])
    messages = [say("user", "Hi"), summary, say("user", words(1100))]
    body = {"system": SYSTEM, "messages": [*messages, say("assistant", "ok"), say("user", "Ta")]}
    done = prepare(body, "anthropic_messages", directive=DIRECTIVE, max_input_tokens=1000)
    assert done.body["system"] == f"{DIRECTIVE}\n\n{SYSTEM}"
    assert done.edits


@pytest.mark.parametrize("api", APIS)
def test_a_limit_too_small_for_them_is_refused(prepare, api):
    with pytest.raises(ContextError, match="allows 300 tokens"):
        prepare(after_a_greeting(api), api, directive=words(400), max_input_tokens=300)


def test_a_string_keeps_its_opening_system_message_too(assemble):
    said = [("assistant", "Hi!"), ("user", words(1100)), ("assistant", "ok"), ("user", "Thanks")]
    messages = [Message("system", SYSTEM), *(Message(*pair) for pair in said)]
    done = assemble(recent_messages=messages, trimming="stable", max_context_tokens=1000)
    assert done.assembled_context.startswith(f"system: {SYSTEM}\n")
    assert done.edits


@pytest.mark.parametrize("api", APIS)
def test_any_order_of_speakers_keeps_them_and_the_body_follows_the_plan(prepare, monkeypatch, api):
    cuts, indexes, seen = [], [], Counter()

    def trim(self, *args, original=fitting.Fitting.trim, **more):
        indexes[:] = [item.index for item in self.conversation.visible]
        cuts.append(Cut())
        return original(self, *args, **more)

    def plan_cut(*args, original=fitting.plan_cut):
        cuts.append(original(*args))
        return cuts[-1]

    monkeypatch.setattr(fitting.Fitting, "trim", trim)
    monkeypatch.setattr(fitting, "plan_cut", plan_cut)
    for seed in range(300):
        print("seed", seed)
        rng = random.Random(seed)
        (body, essentials), options = any_speakers(api, rng), any_options(rng)
        limit = 200 + int(prepare(body, api).tokens_before * rng.uniform(0.05, 1.1))
        try:
            done = prepare(body, api, max_input_tokens=limit, **options)
        except ContextError as error:
            seen[error.reason] += 1
            continue
        sent = json.dumps(done.body)
        assert [one for one in essentials if one not in sent] == []
        assert done.directive_present == (options["directive"] in sent)
        assert done.directive_present or options["mode"] == "user_prepend"
        assert done.tokens_used <= limit or "over_limit" in done.warnings

        cut = cuts[-1]
        planned = {indexes[at]: action for at, action in cut.actions.items()}
        assert {edit.index: edit.action for edit in done.edits} == planned
        for index, item in enumerate(body[ARRAY[api]]):
            results = re.findall(r"R\d+ [a-z ]+ END", json.dumps(item))
            if planned.get(index) in (None, "cleared"):
                gone = cut.cleared[indexes.index(index)] if index in planned else ()
                assert [one not in sent for one in results] == [
                    at in gone for at in range(len(results))
                ]
            elif planned[index] == "dropped":
                kinds = "RA" if indexes.index(index) in cut.quoted else "RUA"
                assert not any(one in sent for one in re.findall(rf"[{kinds}]\d+ word", str(item)))
        seen.update(set(planned.values()))
    assert seen.keys() == {"cleared", "clipped", "dropped", "BUDGET_TOO_SMALL"}
    assert min(seen.values()) >= 10


@pytest.mark.parametrize("lost", [DIRECTIVE, SYSTEM, "Thanks"])
@pytest.mark.parametrize("api", APIS)
def test_a_body_that_has_lost_one_of_them_is_never_returned(prepare, monkeypatch, api, lost):
    def write(self, original=Conversation.write):
        self.body = Body(original(self).encoded().replace(lost.encode(), b"x"))
        return self.body

    monkeypatch.setattr(Conversation, "write", write)
    with pytest.raises(ContextError, match="the prepared body lacks") as caught:
        prepare(after_a_greeting(api), api, directive=DIRECTIVE)
    assert caught.value.reason == "INTERNAL"
