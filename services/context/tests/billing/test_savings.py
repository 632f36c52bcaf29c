"""`saved_dollars`, against the books of a provider that is also sent each body untouched."""

import json
import random
from pydoc_data.topics import topics

import pytest

from ibex_context import ContextAssembler, ScoredMemory
from ibex_context.billing.receipts import bill, read_receipt
from ibex_context.billing.usage import read_usage
from ibex_context.tokens.models import ModelTable
from tests.support.blocks import MARK, text
from tests.support.books import Books
from tests.support.conversations import Call, Step, body_of

PROSE, MODELS = " ".join(" ".join(topics.values()).split()), ModelTable()
CLAUDE, SYSTEM = "anthropic_messages", PROSE[:12_000]
CLIENTS = {
    "marks all": (CLAUDE, {"cache_control": MARK}),
    "marks its system prompt": (CLAUDE, {"system": [text(SYSTEM, cache_control=MARK)]}),
    "marks nothing": (CLAUDE, {}),
    "needs no marks": ("openai_chat", {"model": "gpt-5"}),
}


@pytest.mark.parametrize("journal_hours", [24, 0])
@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    "options",
    [
        {"max_input_tokens": 16_000},
        {"memory_placement": "system"},
        {"memory_placement": "end"},
        {"directive": PROSE[:3000]},
        {"cache_breakpoints": True},
    ],
    ids=lambda options: str(options)[:30],
)
def test_it_is_within_a_fifth(client, options, journal_hours):
    (api, fields), rng = CLIENTS[client], random.Random(0)
    starts = rng.sample(range(len(PROSE) - 5000), 30)
    steps = [Step("On.", [Call(f"c{at}", PROSE[at : at + 5000])]) for at in starts]
    library, ours, theirs, saved = (
        ContextAssembler(journal_hours=journal_hours),
        Books(),
        Books(),
        0,
    )
    for count, at in enumerate(starts):
        body = body_of(api, "Go.", steps[:count], system=SYSTEM) | fields
        memories = [ScoredMemory("", PROSE[at : at + 900])] * ("memory_placement" in options)
        result = library.prepare(json.dumps(body), api=api, memories=memories, **options)
        usage = read_usage(ours.bill(api, json.loads(result.body)))
        saved += bill(read_receipt(result.receipt), usage, MODELS).line.saved_dollars
        theirs.bill(api, body)
    assert saved == pytest.approx(theirs.dollars - ours.dollars, rel=0.2, abs=1e-6)
