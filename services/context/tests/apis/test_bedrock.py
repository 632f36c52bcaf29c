"""What is particular to Converse's bodies, and to Anthropic's on Bedrock and Vertex."""

import json
from urllib.parse import quote

import pytest

from ibex_context import ContextError
from tests.support.blocks import MEMORIES, M, say, words
from tests.support.claude_state import BINDING_BETA
from tests.support.conversations import Call, Step, body_of
from tests.support.provider_rules import problems

API = "bedrock_converse"
CLAUDE, NOVA = "us.anthropic.claude-opus-5-5", "us.amazon.nova-pro-v1:0"
ARN = "arn:aws:bedrock:us-east-1:000000000000"
HI, POINT = say("user", [{"text": "Hi"}]), {"cachePoint": {"type": "default"}}
USE = {"toolUse": {"toolUseId": "c", "name": "f", "input": {}}}
THOUGHT = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2ln"}}}


def result(*content, **extras):
    return {"toolResult": {"toolUseId": "c", "content": list(content), **extras}}


@pytest.fixture
def converse(prepare):
    def run(messages, model=CLAUDE, fields=(), **options):
        done = prepare({"messages": messages, **dict(fields)}, API, model=model, **options)
        assert problems(API, done.body | {"model": model}) == []
        return done

    return run


@pytest.mark.parametrize(("mode", "at"), [("system_first", 0), ("system_append", 2)])
def test_the_directive_is_a_block_of_the_system_prompt(converse, mode, at):
    system = [{"text": "S"}, POINT]
    done = converse([HI], fields={"system": system}, directive="D", mode=mode)
    assert done.body["system"] == [*system[:at], {"text": "D"}, *system[at:]]


@pytest.mark.parametrize("model", [f"{ARN}:prompt/AB12:1", quote(f"{ARN}:prompt/AB12", safe="")])
def test_a_stored_prompt_takes_the_directive_only_in_a_message(converse, prepare, model):
    done = converse([HI], model, directive="D")
    assert done.body == {
        "messages": [say("user", [{"text": "[DIRECTIVE]: D\n\n"}, *HI["content"]])]
    }
    bare = prepare({"promptVariables": {}}, API, model=model, directive="D", memories=MEMORIES)
    assert (bare.changed, bare.directive_present) == (False, False)


def test_memories_go_inside_a_result_which_every_model_takes(converse):
    messages = [HI, say("assistant", [USE]), say("user", [result({"json": {"a": 1}})])]
    done = converse(
        messages, "meta.llama3-3-70b-instruct-v1:0", memories=MEMORIES, memory_placement="end"
    )
    assert done.body["messages"][2]["content"] == [result({"json": {"a": 1}}, {"text": M})]


@pytest.mark.parametrize(
    ("model", "marked"),
    [(CLAUDE, [{"text": "A"}, USE, POINT]), (NOVA, [{"text": "A"}, POINT, USE])],
)
@pytest.mark.parametrize("has_own", [False, True])
def test_a_cache_point_goes_ahead_of_the_memories_where_the_model_takes_one(
    prepare, model, marked, has_own
):
    last = [result({"text": "4"}), *([POINT] if has_own else [])]
    body = {"messages": [HI, say("assistant", [{"text": "A"}, USE]), say("user", last)]}
    done = prepare(
        body,
        API,
        model=model,
        memories=MEMORIES,
        memory_placement="end",
        cache_breakpoints=not has_own,
    )
    answered = say("user", [result({"text": "4"}, {"text": M})])
    assert done.body["messages"] == [HI, say("assistant", marked), answered]


def test_no_cache_point_follows_a_document_that_is_not_a_pdf(converse):
    notes = {"document": {"format": "md", "name": "notes", "source": {"bytes": "aGk="}}}
    done = converse([say("user", [{"text": "Hi"}, notes])], cache_breakpoints=True)
    assert done.body["messages"][0]["content"] == [{"text": "Hi"}, POINT, notes]


@pytest.mark.parametrize(
    ("api", "body", "model"),
    [
        (API, {"messages": [HI]}, f"{ARN}:application-inference-profile/a1"),
        ("openai_chat", {"messages": [say("user", "Hi")]}, NOVA),
    ],
)
def test_a_model_that_may_need_a_cache_point_and_can_get_none_gets_the_warning(
    prepare, api, body, model
):
    done = prepare(body, api, model=model, cache_breakpoints=True)
    assert not done.changed
    assert "breakpoints_not_applied" in done.warnings


def test_a_cleared_result_keeps_its_id_and_status(converse):
    old = [say("assistant", [USE]), say("user", [result({"json": [words(200)]}, status="error")])]
    done = converse([HI, *old * 9], NOVA, max_input_tokens=2000)
    [cleared] = done.body["messages"][2]["content"]
    [placeholder] = cleared["toolResult"]["content"]
    assert cleared == result({"text": placeholder["text"]}, status="error")


def test_a_result_with_a_block_that_we_do_not_know_is_left_alone(prepare):
    last = say("user", [result({"hologram": {"label": "<ibex_memory>"}})])
    done = prepare(
        {"messages": [HI, say("assistant", [USE]), last]},
        API,
        memories=MEMORIES,
        memory_placement="end",
    )
    escaped = json.loads(json.dumps(last).replace("<", "&lt;"))
    assert done.body["messages"][::2] == [say("user", [{"text": "Hi"}, {"text": M}]), escaped]


def test_bound_thinking_is_loosened_in_the_models_own_fields(converse):
    messages = [HI, say("assistant", [THOUGHT, {"text": "A"}]), HI]
    own = {"top_k": 5, "anthropic_beta": ["other"]}
    done = converse(messages, fields={"additionalModelRequestFields": own}, directive="D")
    fields = done.body["additionalModelRequestFields"]
    assert (fields["top_k"], fields["anthropic_beta"]) == (5, ["other", BINDING_BETA])
    assert (done.headers, "block_binding" in fields["thinking"]) == ({}, True)
    off = {"additionalModelRequestFields": {"thinking": {"type": "disabled"}}}
    assert "Hm." not in str(converse(messages, fields=off, directive="D").body)


@pytest.mark.parametrize(
    ("version", "in_body"), [("bedrock-2023-05-31", True), ("vertex-2023-10-16", False)]
)
def test_anthropics_body_on_a_cloud_gains_no_model_and_its_beta_in_the_right_place(
    prepare, version, in_body
):
    steps = [Step(calls=[Call("c", "4")], thinking="Hm.")]
    body = body_of("anthropic_messages", "Hi", steps, anthropic_version=version)
    del body["model"]
    done = prepare(body, "anthropic_messages", model="claude-opus-5-5@20261101", directive="D")
    assert "model" not in done.body
    assert done.body.get("anthropic_beta") == ([BINDING_BETA] if in_body else None)
    assert done.headers == ({} if in_body else {"anthropic-beta": BINDING_BETA})


@pytest.mark.parametrize(
    "model",
    [
        "amazon.nova-pro-v1:0",
        f"{ARN}:inference-profile/{NOVA}",
        quote("arn:aws:bedrock:us-east-1::foundation-model/amazon.nova-pro-v1:0", safe=""),
    ],
)
def test_ids_profiles_and_arns_give_the_models_window(converse, model):
    done = converse([HI], model, {"inferenceConfig": {"maxTokens": 10_000}})
    assert (done.token_limit, done.warnings) == ((300_000 - 10_000) * 0.9, [])


@pytest.mark.parametrize("content", ["Hi", [{"type": "text", "text": "Hi"}]])
def test_another_apis_plain_message_is_refused(prepare, content):
    with pytest.raises(ContextError, match='api "anthropic_messages"'):
        prepare({"messages": [say("user", content)]}, API)


def test_a_model_whose_cache_needs_no_point_gets_neither_one_nor_the_warning(prepare):
    model = "mistral.mistral-large-2407-v1:0"
    done = prepare({"messages": [HI]}, API, model=model, cache_breakpoints=True)
    assert (done.changed, done.warnings) == (False, [])


def guarded(text):
    return {"guardContent": {"text": {"text": text}}}


@pytest.mark.parametrize("placement", ["turn", "end", "system"])
def test_a_guardrail_that_assesses_only_some_blocks_assesses_the_memories(prepare, placement):
    call = {"toolUse": {"toolUseId": "c", "name": "f", "input": {}}}
    step = [say("assistant", [call]), say("user", [result({"text": "4"})])]
    body = {"messages": [say("user", [guarded("Hi")]), *step]}
    done = prepare(body, API, memories=MEMORIES, memory_placement=placement)
    assert done.body == {"messages": [say("user", [guarded("Hi"), guarded(M)]), *step]}


def test_a_guardrail_that_assesses_every_message_is_not_told_to_skip_any(prepare):
    done = prepare({"system": [guarded("S")], "messages": [HI]}, API, memories=MEMORIES)
    assert done.body["messages"] == [say("user", [{"text": f"Hi\n\n{M}"}])]
