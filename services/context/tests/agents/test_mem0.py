"""The example store, on a real mem0, behind a real Envoy."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.conversations import Call, Step, body_of
from tests.support.envoy import BRIEF, as_the_providers, envoy, with_users
from tests.support.http_server import post
from tests.support.provider import Provider
from tests.support.servers import ROOT, Server, free_port, is_listening, wait_for

TOOLS, TOKEN = ROOT / ".tools/mem0", "the-stores-token"
STEPS = [Step("On.", [Call(f"c{n}", "ok")]) for n in range(4)]
ANA, BO = "ana@example.com", "Bö Berg"


@contextmanager
def mem0(folder, server_addr):
    port = free_port()
    command = [TOOLS / "bin/python", ROOT / "examples/mem0-store/store.py", folder, str(port)]
    env = {"FASTEMBED_CACHE_PATH": str(TOOLS / "models"), "HF_HUB_OFFLINE": "1"}
    env |= {"IBEX_CONTEXT_MEMORY_API_TOKEN": TOKEN, "HOME": str(folder)}
    env |= {"IBEX_CONTEXT_GRPC_ADDR": server_addr, "PATH": str(Path(sys.executable).parent)}
    with subprocess.Popen(command, env=os.environ | env) as process:
        try:
            wait_for(lambda: process.poll() is not None or is_listening(port), seconds=120)
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def test_an_error_names_the_fields_or_what_was_left_undone(tmp_path):
    def refusal(path, **fields):
        status, _, page = post(url, path, fields, [("authorization", f"Bearer {TOKEN}")])
        return status, re.search("Message: (.*)[.]", page)[1]

    with mem0(tmp_path, f"127.0.0.1:{free_port()}") as (_, url):
        wanted = (400, "send a JSON object with user_id, content, org_id if any")
        assert refusal("/memories", user="cy") == wanted
        assert refusal("/memories", user_id=7, content="Tea.") == wanted
        failed = refusal("/search", user_id="cy", query="Tea?", limit=-1)
        assert failed == (500, "mem0 raised ValueError")
        unforgotten = refusal("/delete", user_id="cy", memory_id="0")
        assert unforgotten == (502, "deleted, but Forget failed")


def test_each_user_keeps_their_own_memory_while_the_store_changes_stalls_and_stops(tmp_path):
    def remember(user, drink, token=TOKEN):
        memory = {"user_id": user, "content": f"Likes to drink {drink}."}
        status, _, reply = post(
            store_url, "/memories", memory, [("authorization", f"Bearer {token}")]
        )
        ids[drink] = status == 200 and json.loads(reply)["results"][0]["id"]
        return status

    def delete(user, drink):
        asked = {"user_id": user, "memory_id": ids[drink]}
        assert post(store_url, "/delete", asked, [("authorization", f"Bearer {TOKEN}")])[0] == 200

    def drinks(user, steps=(), headers=()):
        body = body_of("openai_chat", "What should I drink?", steps) | {"user": ANA}
        named = [("x-user-id", user.encode())] if user else []
        assert post(url, "/v1/chat/completions", body, [*named, *headers])[0] == 200
        sent[user] = provider.requests[-1][1]["messages"]
        return sorted(re.findall(r"Likes to drink (\w+)", json.dumps(sent[user])))

    sent, ids, addr = {}, {}, f"127.0.0.1:{free_port()}"
    with (
        mem0(tmp_path / "mem0", addr) as (store, store_url),
        Server(
            grpc_addr=addr,
            routes_file=BRIEF,
            memory_search_url=f"{store_url}/search",
            memory_api_token=TOKEN,
            memory_search_timeout_ms="4s",
        ) as server,
        as_the_providers(Provider(100_000, 0)) as provider,
        envoy(tmp_path, server, provider, edit=with_users) as url,
    ):
        assert [remember(ANA, "tea"), remember(BO, "coffee")] == [200, 200]
        assert [remember("-", "water"), remember(ANA, "ink", token="no")] == [200, 401]
        assert drinks("*") == drinks(f"{ANA}, {BO}") == []
        assert drinks(None, headers=[("x-ibex-context-user-id", ANA)]) == []
        assert (remember("cy", "milk"), drinks("cy")) == (200, ["milk"])
        delete("cy", "coffee")  # which is another's
        delete("cy", "milk")
        assert drinks("cy", STEPS[:1]) == []

        def changes():
            assert remember(ANA, "cocoa") == 200
            assert drinks(ANA, [Step("Tea.", user="And what should I drink tonight?")]) == [
                "cocoa",
                "tea",
            ]

        def stalls():
            store.send_signal(signal.SIGSTOP)
            assert drinks("another") == []
            assert server.logged(memory_search_lookup="timeout")

        for count, event in enumerate([int, changes, stalls, store.kill, store.wait]):
            before = dict(sent)
            event()
            for user, own in ((ANA, "tea"), (BO, "coffee")):
                assert drinks(user, STEPS[:count]) == [own]
                assert not count or sent[user][: len(before[user])] == before[user]
        assert drinks(ANA, [*STEPS, Step("Tea.", user="And now?")]) == ["tea"]  # with no store
        assert not re.search("ana@|Berg|drink", server.output())
