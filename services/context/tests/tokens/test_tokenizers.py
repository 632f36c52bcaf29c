import json
from pathlib import Path

import pytest

from ibex_context import ContextError
from ibex_context.tokens.tokenizers import BundledTokenizer

# Written by benchmarks/record_counts.py.
RECORDED = [
    json.loads(line)
    for line in Path(__file__).with_name("tiktoken_counts.jsonl").read_text().splitlines()
]


@pytest.mark.parametrize("encoding", ["o200k_base", "cl100k_base"])
def test_counts_equal_those_recorded_from_tiktoken(encoding):
    texts = [row["text"] * row["times"] for row in RECORDED]
    assert len(texts) > 100
    expected = [row[encoding] for row in RECORDED]
    assert list(map(BundledTokenizer(encoding).count, texts)) == expected


def test_a_lone_surrogate_is_a_clear_error():
    with pytest.raises(ContextError, match="lone surrogate"):
        BundledTokenizer("o200k_base").count("\ud800")
