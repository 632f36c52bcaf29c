"""What is particular to Gemini's bodies."""

import json

import pytest

from ibex_context import ContextError
from tests.support.blocks import MEMORIES, M, words
from tests.support.conversations import png

HI = {"role": "user", "parts": [{"text": "Hi"}]}


@pytest.fixture
def gemini(prepare):
    return lambda body, model="gemini-3-flash", **more: prepare(body, "gemini", model=model, **more)


def step(response, snake=False, **extras):
    call, result = ("function_call", "function_response") if snake else _CAMEL
    return [
        {"role": "model", "parts": [{call: {"name": "f", "args": {}}}]},
        {"role": "user", "parts": [{result: {"name": "f", "response": response, **extras}}]},
    ]


_CAMEL = ("functionCall", "functionResponse")


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({}, "systemInstruction"),
        ({"generation_config": {}}, "system_instruction"),
        ({"system_instruction": {"parts": []}, "generationConfig": {}}, "system_instruction"),
    ],
)
def test_the_directive_goes_in_the_system_instruction_as_the_body_spells_it(gemini, fields, key):
    done = gemini({"contents": [HI], **fields}, directive="D")
    assert done.body == {"contents": [HI], **fields, key: {"parts": [{"text": "D"}]}}


@pytest.mark.parametrize("parts", [{"text": "S"}, [{"text": "S"}]])
@pytest.mark.parametrize(("mode", "order"), [("system_first", "DS"), ("system_append", "SD")])
def test_the_system_instruction_keeps_its_parts_and_its_role(gemini, parts, mode, order):
    body = {"contents": [HI], "systemInstruction": {"role": "user", "parts": parts}}
    once = gemini(body, directive="D", mode=mode).body
    assert once["systemInstruction"] == {"role": "user", "parts": [{"text": t} for t in order]}
    assert not gemini(once, directive="D", mode=mode, skip_if_present=True).changed


def test_both_spellings_of_the_system_instruction_are_refused(gemini):
    with pytest.raises(ContextError, match="has both"):
        gemini({"contents": [HI], "systemInstruction": HI, "system_instruction": HI})


def test_a_lone_content_with_a_lone_part_and_no_role_is_a_users_message(gemini):
    body = {"contents": {"parts": {"text": "Hi"}}}
    assert not gemini(body).changed
    [content] = gemini(body, directive="D", mode="user_prepend", memories=MEMORIES).body["contents"]
    assert [part["text"] for part in content["parts"]] == ["[DIRECTIVE]: D\n\n", "Hi", M]


@pytest.mark.parametrize("key", ["cachedContent", "cached_content"])
def test_with_cached_content_the_directive_goes_in_a_message_with_no_response(gemini, key):
    done = gemini({key: "cachedContents/1", "contents": [*step({"a": 1}), HI]}, directive="D")
    assert (done.mode, done.directive_present) == ("user_prepend", True)
    prepended = HI | {"parts": [{"text": "[DIRECTIVE]: D\n\n"}, *HI["parts"]]}
    assert done.body == {key: "cachedContents/1", "contents": [*step({"a": 1}), prepended]}


@pytest.mark.parametrize("snake", [False, True])
@pytest.mark.parametrize(
    ("sent", "prepared"),
    [
        ({"result": "4"}, {"result": f"4\n\n{M}"}),
        ({"output": {"$ref": "a.png"}, "ms": 3}, {"output": [{"$ref": "a.png"}, M], "ms": 3}),
        ({"error": None, "data": 1}, {"error": None, "data": 1, "output": M}),
        ({"path": "/a", "size": 3}, {"path": "/a", "size": 3, "memories": M}),
        ({}, {"memories": M}),
    ],
)
def test_after_a_result_memories_go_inside_the_response(gemini, snake, sent, prepared):
    done = gemini({"contents": [HI, *step(sent, snake)]}, memories=MEMORIES, memory_placement="end")
    assert done.body["contents"] == [HI, *step(prepared, snake)]


@pytest.mark.parametrize("snake", [False, True])
def test_a_cleared_result_keeps_its_name_and_id_and_loses_its_parts(gemini, snake):
    image = {"inlineData": {"mimeType": "image/png", "data": png(9, 9)}}
    old = step({"rows": [words(50)]}, snake, id="c", parts=[image])
    body = {"contents": [HI, *old, *step({"output": words(200)}) * 5]}
    [result] = gemini(body, max_input_tokens=2000).body["contents"][2]["parts"][0].values()
    assert result | {"response": ""} == {"name": "f", "response": "", "id": "c"}
    assert "cleared" in result["response"]["rows"]


def test_a_large_response_is_clipped_to_an_object_with_its_keys(gemini):
    body = {"contents": [HI, *step({"code": 0, "log": f"START {words(9000)} END"})]}
    [part] = gemini(body, max_input_tokens=2000).body["contents"][2]["parts"]
    code, log = part["functionResponse"]["response"].values()
    assert (code, log[:5], log[-3:]) == (0, "START", "END")


def test_base64_in_a_response_is_charged_as_the_text_that_it_is(gemini):
    assert gemini({"contents": step({"file": "aGVsbG8x" * 9000})}).tokens_before > 9000


def test_a_signed_part_is_never_clipped(gemini):
    signed = {"role": "model", "parts": [{"text": words(1500), "thought_signature": "c2ln"}]}
    body = {"contents": [HI, *step({"output": words(900)}), signed, HI]}
    assert signed in gemini(body, max_input_tokens=2000).body["contents"]


def test_forged_tags_are_escaped_in_text_in_responses_and_in_what_code_printed(gemini):
    tag = "<ibex_memory a>"
    ran = {"role": "model", "parts": [{"codeExecutionResult": {"output": tag}}]}
    body = {
        "contents": [
            {"parts": [{"text": tag, "thought": True}]},
            *step({tag: [{"a": tag}]}),
            ran,
            HI,
        ]
    }
    text = json.dumps(gemini(body, memories=MEMORIES).body)
    assert (text.count(tag), text.count("&lt;ibex_memory a>")) == (0, 4)


@pytest.mark.parametrize(
    ("model", "image", "page", "signature"),
    [("gemini-2.5-flash", 258, 258, 0), ("models/gemini-3-pro-preview", 1100, 530, 200)],
)
def test_media_and_the_current_turns_signatures_are_charged(gemini, model, image, page, signature):
    def added(part, *later):
        contents = [HI, {"role": "model", "parts": [{"text": "A"}]}, *later]
        before = gemini({"contents": contents}, model).tokens_before
        contents[1]["parts"].append(part)
        return gemini({"contents": contents}, model).tokens_before - before

    assert added({"inline_data": {"mime_type": "image/png", "data": png(9, 9)}}) == image
    assert added({"fileData": {"mimeType": "application/pdf", "fileUri": "gs://a"}}) == page
    assert added({"thoughtSignature": "a" * 1000}) == signature
    assert added({"thoughtSignature": "a" * 1000}, HI) == 0


def test_a_missing_model_and_a_directive_with_no_place_are_warned_of(gemini):
    assert gemini({"contents": [HI]}, model="").warnings == ["unknown_model"]
    done = gemini({"cachedContent": "c", "contents": step({"a": 1})}, directive="D")
    assert (done.changed, done.warnings) == (False, ["directive_on_provider"])


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [("systemInstruction", "system_instruction"), ("system_instruction", "systemInstruction")],
)
def test_a_null_in_the_other_spelling_cannot_clear_the_directive(prepare, first, second, skips):
    for own in (None, {"parts": [{"text": "D"}]}):
        body = {first: own, second: None, "contents": [{"parts": [{"text": "Hi"}]}]}
        sent = prepare(body, "gemini", directive="D", skip_if_present=skips).body
        [system] = (value for key, value in sent.items() if key != "contents")
        assert system["parts"][0] == {"text": "D"}
