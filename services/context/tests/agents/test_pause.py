"""Real Claude Code, on its default model, comes back from a pause that outlasts the cache."""

import json
import time

import pytest

from ibex_context.tokens.models import ModelTable
from tests.agents.running import PART_TOKENS, recipes, run_session
from tests.agents.scripted import DONE, ScriptedProvider
from tests.support.books import Books
from tests.support.claude_state import new_signature, thinking_kept
from tests.support.servers import run_cli

# Once the file exists, ten minutes have passed, for the server and for the provider.
CLOCK = """
import os, time
time.time = lambda real=time.time: real() + 600 * os.path.exists({file!r})
"""


def run(folder, options):
    """Returns the session, the provider's bill, and the thoughts that it read on each step."""

    class Claude(ScriptedProvider):
        def complete(self, events, body, headers):
            tier, betas = ModelTable().resolve(body["model"]).prices[0], headers["anthropic-beta"]
            prices[body["model"]] = tier.input, tier.cache_read, tier.cache_write, tier.output
            thoughts.append(thinking_kept(body, betas))
            events[0]["message"]["usage"] = events[-2]["usage"] = books.bill(
                "anthropic_messages", body
            )
            for event in events[1:-2]:
                event["index"] += 1
            deltas = [{"type": "thinking_delta", "thinking": "Hm."}]
            deltas.append({"type": "signature_delta", "signature": new_signature(body, betas)})
            own = [
                {
                    "type": "content_block_start",
                    "content_block": {"type": "thinking", "thinking": ""},
                }
            ]
            own += ({"type": "content_block_delta", "delta": delta} for delta in deltas)
            events[1:1] = (one | {"index": 0} for one in [*own, {"type": "content_block_stop"}])

    folder.mkdir()
    later, prices, thoughts = folder / "later", {}, []
    books = Books(prices, lambda: time.time() + 600 * later.exists())
    session = run_session(
        folder,
        "Claude Code",
        recipes("Claude Code")[0],
        window=1_000_000,
        tokens=23 * PART_TOKENS,
        at_once=1,
        options=options,
        prompts=2,
        again=f"touch {later} && {{}} --continue",
        provider_class=Claude,
        prelude=CLOCK.format(file=str(later)),
    )
    assert (session.status, DONE in session.output) == (0, True), session.output[-2000:]
    return session, books.dollars, thoughts


def test_results_go_at_the_next_request_and_the_bill_falls_by_what_report_says(tmp_path):
    _, untouched, _ = run(tmp_path / "plain", "")
    session, billed, thoughts = run(tmp_path / "cleared", "clear_above_tokens = 20000")
    assert [line["messages_cleared"] for line in session.log if "cache_break" in line] == [
        0
    ] * 13 + [7] * 13
    assert [line["cache_break"] for line in session.usage] == [
        "first",
        *[""] * 12,
        "expired",
        *[""] * 12,
    ]
    assert thoughts == [*range(13), *range(13)]
    log = "".join(f"{json.dumps(line)}\n" for line in session.usage)
    total = json.loads(run_cli("report", "-", "--json", stdin=log.encode()).stdout)["total"]
    print(
        f"${untouched:.3f} fell to ${billed:.3f}, and report says by ${total['saved_dollars']:.3f}"
    )
    assert total["dollars"] == pytest.approx(billed, rel=0.001)
    assert total["saved_dollars"] == pytest.approx(untouched - billed, rel=0.2)
