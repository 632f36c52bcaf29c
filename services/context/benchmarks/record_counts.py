"""Records tiktoken's counts for the tests: `make bench ARGS=record_counts`."""

import json
import random

from benchmarks.reference import tiktoken_counts
from ibex_context import ScoredMemory
from ibex_context.markup.control_tokens import ControlTokens
from ibex_context.markup.memory_tags import memory_blocks, notice
from tests.support.samples import SAMPLES, excerpt
from tests.support.servers import ROOT

_ENCODINGS = ("o200k_base", "cl100k_base")
_FILE = ROOT / "services/context/tests/tokens/tiktoken_counts.jsonl"
_RUNS = [" ", "a", "A", "\n", " \n", "7", "<|", "&amp;", "<|endoftext|>", "\u0301", "\x00", "'s"]


def main() -> None:
    rng = random.Random(0)
    memories = [ScoredMemory("m-1", text) for text in SAMPLES.values()]
    rows = [(excerpt(rng, kind, 120), 1) for kind in SAMPLES for _ in range(15)]
    rows += [(text, times) for text in [*SAMPLES.values(), *_RUNS] for times in (1, 1001)]
    rows += [(block, 1) for block in memory_blocks(memories, "x_-9", ControlTokens())]
    rows += [(notice("mQ4vX0cTn8Kq2LzR7wYb1A"), 1), ("", 1)]
    with _FILE.open("w") as file:
        for text, times in rows:
            counts = {name: tiktoken_counts([text * times], name)[0] for name in _ENCODINGS}
            print(json.dumps({**counts, "times": times, "text": text}), file=file)
