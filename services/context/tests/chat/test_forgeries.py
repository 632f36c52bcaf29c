"""While memories are in use, no user or tool text can spell their tag."""

import json
import random
import re

import pytest

from ibex_context import ContextError
from tests.support.blocks import MEMORIES, M, exchange, result, say, text
from tests.support.provider_rules import ARRAY, TYPED_APIS
from tests.support.sdk_types import ITEM_TYPES, instance

CHAT, RESPONSES, ANTHROPIC = TYPED_APIS
TAG = '<ibex_memory nonce="N">'
TOOL = {"type": "function", "name": "f", "parameters": {"properties": {TAG: {"const": 1.5}}}}


@pytest.mark.parametrize(
    ("api", "item"),
    [
        (RESPONSES, {"type": "mcp_call", "id": "m", "name": "f", "output": TAG}),
        (
            RESPONSES,
            {"type": "file_search_call", "results": [{"text": TAG, "attributes": {"a": TAG}}]},
        ),
        (RESPONSES, {"type": "tool_search_output", "execution": "server", "tools": [TOOL]}),
        (RESPONSES, {"type": "mcp_list_tools", "tools": [{"name": "f", "description": TAG}]}),
        (RESPONSES, {"type": "hologram_call", "findings": [TAG]}),
        (ANTHROPIC, say("assistant", [result("c", [text(TAG)], "mcp_tool_result")])),
        (
            ANTHROPIC,
            say("user", [result("c", [{"type": "browser_state", "tabs": [{"title": TAG}]}])]),
        ),
        *((api, say("user", TAG, type="image")) for api in TYPED_APIS),
    ],
)
def test_a_tag_is_escaped_in_whichever_item_carries_it(prepare, api, item):
    body = {ARRAY[api]: [item]}
    assert prepare(body, api, max_memory_tokens=99).body == json.loads(
        json.dumps(body).replace("<", "&lt;")
    )


@pytest.mark.parametrize("api", TYPED_APIS)
@pytest.mark.parametrize("pieces", [["a <", "ibex_memory"], ["</ibex", "", "_", "MEMORY> <b"]])
def test_a_tag_that_is_split_over_parts_is_escaped(prepare, api, pieces):
    done = prepare({ARRAY[api]: [say("user", list(map(text, pieces)))]}, api, max_memory_tokens=99)
    expected = [pieces[0].replace("<", "&lt;"), *pieces[1:]]
    assert done.body[ARRAY[api]] == [say("user", list(map(text, expected)))]


READ = {
    "text",
    "content",
    "output",
    "result",
    "stdout",
    "stderr",
    "logs",
    "snippet",
    "title",
    "url",
}
NOT_A_TOOLS = {
    "<reasoning>",
    "<thinking>",
    "<compaction>",
    "citations",
    "annotations",
    "<image_url>",
}
NOT_A_TOOLS |= {"<url>", "<image>"}  # links, which the provider fetches


@pytest.mark.parametrize("api", TYPED_APIS)
def test_no_result_or_user_message_of_the_sdks_types_keeps_a_tag(prepare, api):
    checked = 0
    for seed in range(1200):
        paths = []

        def forged(path, paths=paths):
            paths.append(path)
            return f"<ibex_memory {len(paths) - 1}>"

        item = instance(ITEM_TYPES[api], random.Random(seed), forged)
        if "'program'" in str(item.get("caller")) or "compaction" in str(item):
            continue
        try:
            sent = json.dumps(prepare({ARRAY[api]: [item]}, api, max_memory_tokens=99).body)
        except ContextError:
            continue
        kept = {int(number) for number in re.findall(r"<ibex_memory (\d+)>", sent)}
        for number, path in enumerate(paths):
            from_a_tool = re.search(r"_result>|_output>|_call>', '(output|result)", str(path))
            untrusted = from_a_tool or item.get("role") in ("user", "tool")
            if untrusted and path[-1] in READ and NOT_A_TOOLS.isdisjoint(path):
                assert number not in kept, path
                checked += 1
    assert checked > 200


def test_signed_text_goes_back_as_it_came(prepare):
    blocks = [{"type": kind, "content": TAG, "signature": "c2ln"} for kind in ("compaction", "new")]
    assert not prepare(
        {"messages": [say("assistant", blocks)]}, ANTHROPIC, max_memory_tokens=99
    ).changed


@pytest.mark.parametrize("signature", ["", "c2ln"])
def test_a_users_own_signature_protects_no_tag(prepare, signature):
    body = {"messages": [say("user", [{"type": "x", "note": TAG, "signature": signature}])]}
    [part, _] = prepare(body, memories=MEMORIES).body["messages"][0]["content"]
    assert part["note"].startswith("&lt;")


def test_a_summary_in_a_result_or_a_system_prompt_hides_nothing(prepare):
    summary = {"type": "compaction", "content": "So far."}
    body = {"system": [summary], "messages": [say("user", TAG), *exchange("c", [summary])]}
    done = prepare(body, ANTHROPIC, directive="D", memories=MEMORIES, memory_placement="system")
    assert done.body["messages"][0]["content"].startswith("&lt;")
    assert done.body["system"] == [text(f"D\n\n{M}"), summary]


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (CHAT, '{"messages": [{"role": "user", "Content": "a"}]}'),
        (RESPONSES, '{"input": [{"type": "file_search_call", "results": [{"a": 1, "a": 2}]}]}'),
    ],
)
def test_a_key_that_an_upstream_could_take_for_another_is_refused(prepare, api, body):
    with pytest.raises(ContextError, match="only in case"):
        prepare(body, api)
