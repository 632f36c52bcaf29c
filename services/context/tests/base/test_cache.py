import gc
import json
import random
import tracemalloc
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ibex.context.v1 import context_pb2 as pb
from ibex_context.base.cache import Cache, TenantCache
from ibex_context.chat.prepare import ChatPreparer
from ibex_context.chat.values import PrepareRequest
from ibex_context.client.requests import prepare_request
from ibex_context.markup.memory_tags import NonceKey
from ibex_context.rpc.mapping import PrepareCodec
from ibex_context.service.calls import Job
from ibex_context.service.job_settings import JobSettings
from ibex_context.service.operations import Operations
from ibex_context.settings import Settings
from ibex_context.tokens.models import ModelTable
from tests.support.blocks import words
from tests.support.conversations import Call, Step, body_of
from tests.support.provider_rules import APIS, ARRAY
from tests.support.seeded import any_options, any_speakers, seeded_body
from tests.support.servers import Server, wait_for

PREPARER = ChatPreparer(ModelTable(), NonceKey("key", 16))
STEPS = [Step("s3cr3t", [Call(f"s3cr3t{n}", f"s3cr3t {n} " * 30)]) for n in range(21)]
REWORDINGS = [(" END", " End"), (" END", " theName END"), ("word word", "word")]


def prepare(cache, steps, org="", limit=0, **fields):
    counts, body = (
        TenantCache(cache, org),
        json.dumps(body_of("openai_chat", "Task.", steps, **fields)),
    )
    options = {"nonce": "N", "max_input_tokens": limit}
    result = PREPARER.prepare(PrepareRequest(api="openai_chat", body=body, options=options), counts)
    return replace(result, body=result.body.encoded()), counts.misses


def test_the_next_turn_counts_only_what_is_new_and_gets_the_same_answer():
    cache = Cache()
    prepare(cache, STEPS[:20], tools=3)
    result, misses = prepare(cache, STEPS, tools=3)
    assert (result, misses) == (prepare(Cache(), STEPS, tools=3)[0], 2)


def test_nothing_is_shared_between_orgs_or_tokenizers():
    cache = Cache()
    _, all_new = prepare(cache, STEPS, "a")
    assert prepare(cache, STEPS, "b")[1] == prepare(cache, STEPS, "a", model="gpt-4")[1] == all_new


def test_the_next_turn_of_a_trimmed_conversation_clears_nothing_anew():
    cache = Cache()
    long = [Step("Go.", [Call(f"c{n}", f"name_{n} " * 900)]) for n in range(21)]
    cold, _ = prepare(cache, long, limit=40_000)
    assert b"It mentioned: name_" in cold.body
    assert prepare(cache, long, limit=40_000) == (cold, 0)


def test_a_result_that_is_only_priced_leaves_no_text_in_the_cache():
    steps = [Step(calls=[Call(f"c{n}", f"hunter_{n} " * 200)]) for n in range(7)]
    text, cache = json.dumps(body_of("openai_chat", "Task.", steps)), Cache()
    request = PrepareRequest(api="openai_chat", body=text, options={"clear_above_tokens": 1})
    assert not PREPARER.prepare(request, TenantCache(cache)).changed
    held = str(list(cache._entries.values()))
    assert ("Priced" in held, "hunter" in held) == (True, False)


def holds(cache, number, tenant=(), value="kept"):
    """Puts it there if it is not."""
    view = TenantCache(cache, tenant)
    assert view.find(str, (number,), lambda: value) == value
    return view.hits == 1


def test_tenants_whose_digests_collide_get_their_own_values():
    cache = Cache()
    assert hash((-1,)) == hash((-2,))
    assert not holds(cache, -1, ("a",), "a's")
    assert not holds(cache, -2, ("b",), "b's")


def test_the_least_recently_used_go_first():
    cache = Cache(100_000)
    for number in range(1000):
        holds(cache, number)
        assert holds(cache, 0)
    assert [holds(cache, number) for number in (999, 900, 1)] == [True, True, False]


def test_all_of_its_room_is_used():
    cache = Cache(1_000_000)
    rounds = [[holds(cache, n, value="x" * 10_000) for n in range(90)] for _ in range(3)]
    assert list(map(sum, rounds)) == [0, 90, 90]


def test_a_very_large_entry_is_not_kept_and_displaces_nothing():
    cache = Cache(100_000)
    holds(cache, 1)
    assert not any(holds(cache, 2, value="x" * 10_000) for _ in range(2))
    assert holds(cache, 1)


@pytest.mark.parametrize(
    "step",
    [
        lambda n: Step(f"{n}", user=f"{n}"),
        lambda n: Step(calls=[Call(f"{n} {i}" * 50, "4") for i in range(10)]),
        lambda n: Step(calls=[Call(f"c{n}", "word " * 900)], user=f"{n} " * 1000),
    ],
    ids=["small messages", "long ids", "cleared items"],
)
def test_its_bound_is_on_the_memory_that_it_really_takes(step):
    def fill(cache, first, stop):
        for start in range(first, stop, 20):
            text = json.dumps(body_of(api, "Go.", [step(n) for n in range(start, start + 20)]))
            request = PrepareRequest(api=api, body=text, options={"clear_above_tokens": 1})
            PREPARER.prepare(request, TenantCache(cache))

    api, most = "anthropic_messages", 200_000
    fill(Cache(), 0, 20)  # which loads the tokenizer
    tracemalloc.start()
    try:
        fill(cache := Cache(most), 20, 240)
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        del cache
        gc.collect()
        assert most / 3 < held - tracemalloc.get_traced_memory()[0] < most * 1.1
    finally:
        tracemalloc.stop()


def test_an_entry_is_freed_after_an_hour_unused():
    class Text:
        pass

    now = [0]
    view = TenantCache(cache := Cache(clock=lambda: now[0]))
    used, unused = (weakref.ref(view.find(Text, (n,), Text)) for n in range(2))
    now[0] = 3000
    assert (TenantCache(cache).find(Text, (0,), Text), bool(unused())) == (used(), True)
    now[0] = 3601
    cache.expire()
    assert (bool(used()), bool(unused())) == (True, False)


def test_an_idle_server_frees_its_entries_too(tmp_path):
    prelude = f"""
import pathlib
from ibex_context.base import cache

class Entry(cache._Entry, gc=True):
    def __del__(self):
        pathlib.Path({str(tmp_path / "freed")!r}).touch()

cache._Entry, cache._LIFE_SECONDS = Entry, 1.5
"""
    with Server(prelude=prelude) as server:
        assert server.prepare(body=json.dumps(body_of("openai_chat", "Hi"))).tokens_used
        wait_for((tmp_path / "freed").exists)


def test_threads_may_share_it():
    cache = Cache(50_000)
    with ThreadPoolExecutor(4) as pool:
        hits = list(
            pool.map(lambda n: holds(cache, n % 100 % (n % 7 + 60), value="v"), range(9000))
        )
    assert 0 < sum(hits) < 9000


def test_strings_with_the_same_bytes_in_memory_are_not_confused(assemble):
    twin = ("a" * 4000).encode().decode("utf-16-le")
    plain, other = (assemble(tool_schemas=[text]) for text in ("a" * 4000, twin))
    assert plain.tokens_used < other.tokens_used


@pytest.mark.parametrize("api", APIS)
def test_a_warm_worker_answers_as_a_cold_one_while_conversations_grow_branch_and_change(api):
    warm, cold = (Operations(JobSettings.of(Settings(nonce_key="key"))) for _ in range(2))
    hits, actions = 0, Counter()
    for seed in range(12):
        rng = random.Random(seed)
        body = seeded_body(api, rng) if seed % 2 else any_speakers(api, rng)[0]
        items, length, options = body[ARRAY[api]], 1, any_options(rng)
        for call in range(30):
            length = min(len(items), length + rng.randint(0, 3))
            if rng.random() < 0.2:  # it branches, with a message of the same size or of another
                at, (old, new) = rng.randrange(length), rng.choice(REWORDINGS)
                items[at] = json.loads(json.dumps(items[at]).replace(old, new))
                length = rng.randint(at + 1, length)
            if rng.random() < 0.4 or not call:
                options |= dict(rng.sample(list(any_options(rng).items()), 2))
                options["directive"] = words(rng.choice([3, 3, 300]))
                options["max_input_tokens"] = rng.choice([1500, 3000, 3000, 9000])
                tools = body_of(api, "", tools=rng.randrange(1, 4)).items()
                body |= {key: value for key, value in tools if key.startswith("tool")}
            text = json.dumps(body | {ARRAY[api]: items[:length]})
            job = Job(PrepareCodec, prepare_request(text, api, options).SerializeToString(), 0)
            cold.cache = Cache()
            got, expected = warm.run(job), cold.run(job)
            assert as_reply(got.answer) == as_reply(expected.answer), (seed, call)
            if got.facts.budget:
                hits += got.facts.budget.count_cache_hits - expected.facts.budget.count_cache_hits
                actions.update({edit.action for edit in as_reply(got.answer).edits})
    assert hits > 1000
    assert min(actions[name] for name in ("cleared", "clipped", "dropped")) >= 5


def as_reply(answer):
    return pb.PrepareChatResponse.FromString(answer) if isinstance(answer, bytes) else str(answer)
