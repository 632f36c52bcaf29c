"""What has the user's role is told apart by its shape, in any agent's words."""

import json

import pytest

from ibex_context.chat.directive_only import read_uncounted
from ibex_context.chat.values import PrepareRequest
from tests.support.blocks import MEMORIES, say, text, words
from tests.support.conversations import Call, Step, body_of, png
from tests.support.provider_rules import APIS, ARRAY, problems

CHAT, RESPONSES, *_ = APIS
REQUEST = f"Fix the export. {words(260)}"
OPENING = [Step("Hello.", user=REQUEST)]


def work(count, size=800, **after):
    return [Step("On.", [Call(f"c{n}", words(size), {"n": n})], **after) for n in range(count)]


def query(api, body):
    return read_uncounted(PrepareRequest(api=api, body=json.dumps(body)))[0].words


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("label", ["Attached image(s) from tool result:", "Bild " * 90 + "da"])
def test_a_tools_attachment_is_no_request(prepare, api, label):
    body = body_of(api, "Hi", [*OPENING, *work(60, user=label, image=png(1280, 800))])
    done = prepare(body, api, max_input_tokens=20_000, memories=MEMORIES)
    sent = json.dumps(done.body)
    assert f"{REQUEST}\\n\\nText in ibex_memory" in sent
    assert ("left out" in sent, "The user had said" in sent) == (True, False)
    assert (query(api, body), problems(api, done.body)) == (REQUEST, [])


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "notice",
    [
        "<task-notification>\n<id>7</id> is done.</task-notification>",
        '<job status="ok">Build 7</job>\n<turn_aborted/>',
        "[Request interrupted by user]",
        '<task id="7" status="done">ok</task>',
        "<task-notification>7</task-notification>\nRead the output file.",
        "[AUTOMATIC MESSAGE]\nBuild 7 is done.",
    ],
)
def test_a_harnesss_notice_starts_no_turn(prepare, api, notice):
    steps = [*OPENING, *work(20, 9), Step("Waiting.", user=notice)]
    before, after = (
        prepare(body_of(api, "Hi", steps[:count], model="gpt-4o"), api, memories=MEMORIES).body[
            ARRAY[api]
        ]
        for count in (-1, None)
    )
    assert after[: len(before)] == before
    assert query(api, body_of(api, "Hi", steps)) == REQUEST


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "unsure",
    [
        Step("Yes?", user=f"<email_notification>{words(300, 'mine')}</email_notification>"),
        Step("On.", [Call("x", "ok")], user=words(300, "mine")),
        Step("On.", [Call("x", "ok")], user="No, mine.", image=png(9, 9)),
    ],
    ids=["in tags", "after a result", "with an image"],
)
def test_where_we_cannot_tell_it_stays_and_so_does_the_request_before_it(prepare, api, unsure):
    steps = [
        *OPENING,
        *work(3),
        unsure,
        *(Step("On.", [Call(f"d{n}", words(90))]) for n in range(300)),
    ]
    for at in range(9, 99, 9):
        steps[at].user = ("Tool loaded.", "[Interrupted]")[at % 2]
    sent = json.dumps(prepare(body_of(api, "Hi", steps), api, max_input_tokens=5000).body)
    assert (REQUEST in sent, unsure.user in sent, "left out" in sent) == (True, True, True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("<kunde>One</kunde>", "<kunde>Two</kunde>"),
        ("One", "<user_query>Two</user_query>"),
        ("One", "<context>Paris</context><ask>Book.</ask>"),
        ("<my_ask>One</my_ask>", "<my_ask>Two</my_ask>"),
    ],
)
def test_a_client_may_put_every_request_in_tags(first, second):
    assert query(CHAT, body_of(CHAT, first, [Step("Yes?", user=second)])) == second


def from_agent(author, recipient, said):
    content = [text(said, "input_text")]
    return {"type": "agent_message", "author": author, "recipient": recipient, "content": content}


@pytest.mark.parametrize(
    ("before", "names"),
    [
        ([], ("/root", "/root/a")),
        ([say("user", "# Rules for this folder")], ("lead", "worker")),
        ([say("user", "The parent's."), say("assistant", "I will ask.")], ("/root", "/root/a")),
    ],
)
def test_a_sub_agents_task_is_its_request(prepare, before, names):
    body = body_of(RESPONSES, "<environment_context>/work</environment_context>", work(200, 90))
    body["input"][1:1] = [*before, from_agent(*names, REQUEST)]
    body["input"].append(from_agent("/root/a/b", names[1], "I found it."))
    done = prepare(body, RESPONSES, max_input_tokens=4000, memories=MEMORIES)
    assert f"{REQUEST}" in json.dumps(done.body)
    assert (bool(done.edits), query(RESPONSES, body)) == (True, REQUEST)
    assert done.body["input"][-1] == body["input"][-1]


@pytest.mark.parametrize(
    ("history", "said"),
    [
        (0, "Your task is to create a detailed summary of the attached meeting notes."),
        (1, "Your task is to create a detailed summary of the attached meeting notes."),
        (1, "Your task is to create a detailed summary of the conversation between Ana and Bo."),
        (0, "Your task is to create a detailed summary of this conversation. A: Hi. B: Bye."),
        (1, "What does the log mean by CONTEXT CHECKPOINT COMPACTION?"),
        (
            0,
            "Here is the conversation so far:\n<conversation>A: Hi</conversation> Write a summary.",
        ),
    ],
)
def test_a_person_who_asks_for_a_summary_gets_memories(prepare, history, said):
    messages = [say("user", "Hi"), say("assistant", "Yes?")] * history + [say("user", said)]
    assert prepare({"messages": messages}, memories=MEMORIES).memory_tokens
