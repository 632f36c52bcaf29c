"""Reading and writing a body: what survives, and what is refused."""

import json
import tracemalloc

import pytest

from ibex_context import ContextError, ScoredMemory
from tests.support.provider_rules import APIS, ARRAY, TYPED_APIS

BIG = "123456789012345678901234567890"
HELLO = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize("api", TYPED_APIS)
def test_a_body_that_needs_nothing_comes_back_byte_for_byte(prepare, api):
    message = '{"role":"user" , "content":"caf\\u00e9 \\/"}'
    text = f' {{ "model" :"gpt-4o",\r\n\t"{ARRAY[api]}": [{message}], "t": 1.50 }}\n'
    result = prepare(text, api, directive=" ")
    assert (result.body, result.changed) == (text, False)
    assert result.tokens_before == result.tokens_used == result.history_tokens


@pytest.mark.parametrize("api", TYPED_APIS)
def test_unknown_keys_and_long_numbers_survive_an_edit(prepare, api):
    extras = f'"z":{BIG},"a":[0.{BIG},1.10,1E400,-{BIG}],"n":null'
    future = '{"type":"hologram","depth":1.0}'
    untouched = f'{{"role": "critic",  "content": [{future}], {extras}}}'
    edited = f'{{{extras},"role":"user","content":[{future}]}}'
    text = f'{{{extras},"{ARRAY[api]}":[{untouched},{edited}],"model":"gpt-4o"}}'
    result = prepare(
        text, api, directive="D", mode="user_prepend", memories=[ScoredMemory("m", "M")]
    )
    assert result.changed
    assert result.body.count(extras) == 3
    assert (result.body.count(future), untouched in result.body) == (2, True)
    assert list(json.loads(result.body)) == list(json.loads(text))


def test_each_form_of_body_comes_back_in_that_form(prepare):
    body = {"messages": HELLO}
    forms = [body, json.dumps(body), json.dumps(body).encode()]
    assert [type(prepare(form, directive="D").body) for form in forms] == [dict, str, bytes]
    assert body == {"messages": HELLO}


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("api", "body", "path", "said"),
    [
        ("", "{}", "api", "must be one of"),
        ("openai_chat", "", "body", "line 1, column 1"),
        ("openai_chat", '{\n"messages": [s3cr3t]}', "body", "line 2, column 14"),
        ("openai_chat", '{"messages": [], "t": NaN}', "body", "NaN"),
        ("openai_chat", '{"messages": ["s3cr3t\\ud83d"]}', "body", "lone surrogate"),
        ("openai_chat", '{"messages": ["s3cr3t\ud83d"]}', "body", "lone surrogate"),
        ("openai_chat", '["s3cr3t"]', "body", "object, not a list"),
        ("openai_chat", "{}", "body.messages", "list, not null"),
        ("openai_chat", '{"messages": "s3cr3t"}', "body.messages", "list, not a string"),
        ("openai_chat", '{"messages": [7]}', "body.messages[0]", "object, not a number"),
        (
            "openai_chat",
            '{"messages": [{"content": {}}]}',
            "body.messages[0].content",
            "not an object",
        ),
        ("openai_chat", '{"messages": [], "model": 4}', "body.model", "string, not a number"),
        ("openai_chat", '{"messages": [], "tools": {}}', "body.tools", "list, not an object"),
        ("openai_chat", '{"contents": []}', "body", "Gemini"),
        ("openai_chat", '{"input": "s3cr3t"}', "body", "`input`"),
        ("openai_chat", '{"system": "s3cr3t", "messages": []}', "body", "`system`"),
        (
            "openai_chat",
            '{"messages": [{"content": [{"type": "tool_use"}]}]}',
            "body.messages[0]",
            "another API",
        ),
        ("openai_responses", '{"messages": []}', "body", "`messages`"),
        (
            "anthropic_messages",
            '{"messages": [{"role": "tool"}]}',
            "body.messages[0]",
            "another API",
        ),
        *(
            pytest.param("openai_chat", text, path, said, id=name)
            for name, text, path, said in [
                ("deep key", f'{{"messages": [], "s3cr3t": {nested(128)}}}', "body", "128 levels"),
                (
                    "deep item",
                    f'{{"messages": [{{"x": {nested(126)}}}]}}',
                    "body.messages[0]",
                    "128 levels",
                ),
                ("very deep", f'{{"messages": {nested(100_000)}}}', "body", "128 levels"),
                ("many values", f'{{"messages": [{"0," * 1_000_001}0]}}', "body", "JSON values"),
                (
                    "many digits",
                    f'{{"messages": [{{"x": {"9" * 5000}}}]}}',
                    "body.messages[0]",
                    "digits",
                ),
            ]
        ),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(prepare, api, body, path, said):
    with pytest.raises(ContextError, match=said) as caught:
        prepare(body, api)
    assert caught.value.details == {"field": path}
    assert "s3cr3t" not in str(caught.value)


@pytest.mark.parametrize("at", [0, 5])
def test_the_first_bad_item_is_named_though_some_items_are_cached(prepare, at):
    messages = [{"role": "user", "content": f"{at} {n}"} for n in range(9)]
    prepare({"messages": messages[::2]})
    messages[at]["content"] = 7
    messages[at + 1] = "not an object"
    with pytest.raises(ContextError) as caught:
        prepare({"messages": messages})
    assert caught.value.details == {"field": f"body.messages[{at}].content"}


def test_each_item_keeps_its_own_count_when_only_some_are_cached(prepare):
    messages = [{"role": "user", "content": "one" + " two" * n} for n in range(200)]
    prepare({"model": "gpt-4o", "messages": messages[::3]})
    messages[1::2] = [message | {"role": "assistant"} for message in messages[1::2]]
    edits = prepare({"model": "gpt-4o", "messages": messages}, max_input_tokens=3000).edits
    dropped = {edit.index: edit.tokens_saved for edit in edits if edit.action == "dropped"}
    assert len(dropped) > 100
    assert dropped == {index: index + 5 for index in dropped}  # its words, and 4 for a message


def test_nesting_up_to_the_limit_and_brackets_in_text_are_accepted(prepare):
    schema = '{"items":' * 120 + "{}" + "}" * 120
    message = f'{{"role": "user", "content": "\\"{"[" * 2_000_000}", "x": {nested(125)}}}'
    tool = f'{{"type": "function", "function": {{"name": "f", "parameters": {schema}}}}}'
    text = f'{{"messages": [{message}], "tools": [{tool}], "y": {nested(127)}}}'
    assert prepare(text, directive="D", mode="user_prepend").directive_present


@pytest.mark.parametrize(
    "option",
    [
        {"memory_placement": "top"},
        {"max_input_tokens": -1},
        {"nonce": "!"},
        {"directive": "\ud83d"},
    ],
)
def test_a_bad_option_is_refused(prepare, option):
    with pytest.raises(ContextError) as caught:
        prepare({"messages": HELLO}, **option)
    assert (caught.value.reason, [caught.value.details["field"]]) == ("INVALID_FIELD", [*option])


CONVERSE = [{"role": "user", "content": [{"text": "hi"}]}]
BODIES = [
    ("openai_chat", {"messages": [{"role": "tool", "content": "4"}]}),
    ("openai_responses", {"input": "Hi"}),
    ("anthropic_messages", {"messages": [{"role": "user", "content": [{"type": "tool_result"}]}]}),
    ("gemini", {"contents": [{"parts": [{"text": "hi"}]}]}),
    ("bedrock_converse", {"messages": CONVERSE}),
    ("bedrock_converse", {"messages": CONVERSE, "inferenceConfig": {}}),
    ("bedrock_converse", {"messages": CONVERSE, "system": [{"text": "S"}]}),
]


@pytest.mark.parametrize(
    ("api", "own", "body"), [(api, own, body) for own, body in BODIES for api in APIS if api != own]
)
def test_a_body_of_the_wrong_api_is_told_which_it_looks_like(prepare, api, own, body):
    with pytest.raises(ContextError, match=f'api "{own}"'):
        prepare(body, api)


@pytest.mark.parametrize(
    "text",
    [
        '{"messages": [], "Messages": []}',
        '{"messages": [], "meſſages": []}',
        '{"messages": [{"role": "user", "content": "a", "content": "b"}]}',
        '{"messages": [{"role": "user", "content": "a", "\\u0043ontent": "b"}]}',
        '{"messages": [{"role": "user", "content": [{"type": "text", "text": "a", "Text": "b"}]}]}',
    ],
)
def test_keys_that_another_parser_would_read_differently_are_refused(prepare, text):
    with pytest.raises(ContextError, match="in case"):
        prepare(text, directive="D")


@pytest.mark.parametrize("first", ["[]", "[1]", "[] "])
def test_a_repeated_key_of_the_body_is_sent_as_we_read_it(prepare, first):
    done = prepare(f'{{"messages": {first}, "n": 1, "messages": [], "n": 12}}')
    assert (done.body, done.changed) == ('{"messages":[],"n":12}', True)


def test_a_tools_own_data_may_have_any_keys(prepare):
    call = {"type": "tool_use", "id": "c", "name": "f", "input": {"type": 1, "Type": 2}}
    body = {"messages": [{"role": "assistant", "content": [call]}], "a": 1, "A": 2}
    assert not prepare(body, "anthropic_messages").changed


def peak_bytes(function, text):
    tracemalloc.start()
    try:
        function(text)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_item_of_many_values_takes_less_than_twice_the_memory_of_parsing_it(prepare):
    text = json.dumps({"messages": [{"role": "user", "x": [{"a": 1}] * 50_000}]})
    prepare({"messages": HELLO})
    assert peak_bytes(prepare, text) < 2 * peak_bytes(json.loads, text)


def test_large_items_are_not_all_held_decoded_at_once(prepare):
    messages = [{"role": "user", "x": [{"a": n}] * 1000} for n in range(24)]
    text = json.dumps({"messages": messages})
    prepare({"messages": HELLO})
    assert peak_bytes(prepare, text) < peak_bytes(json.loads, text) / 2
