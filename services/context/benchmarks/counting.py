"""PrepareChat's count against what providers billed: `make bench ARGS="--usage FILE"`.

The file has one JSON object a line, with `api`, `kind`, `body`, `input_tokens`, and `model` if
the body has none. Nothing is asked of PrepareChat, so each body must also come back unchanged.
"""

import json
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks import workload
from benchmarks.measuring import table


def main(usage: Path) -> None:
    counts = defaultdict(list)
    for line in usage.read_text("utf-8").splitlines():
        row = json.loads(line)
        body = json.dumps(row["body"])
        done = workload.assembler().prepare(body, api=row["api"], model=row.get("model"))
        assert done.body == body
        counts[row["kind"], row["api"]].append((done.tokens_before, row["input_tokens"]))
    table(
        "Counts against providers' bills",
        ["kind", "API", "requests", "within 10% or 10 tokens", "ours / billed, median"],
        (
            [
                *key,
                len(pairs),
                f"{sum(abs(a - b) <= max(10, b / 10) for a, b in pairs) / len(pairs):.0%}",
                f"{median(ours / billed for ours, billed in pairs):.2f}",
            ]
            for key, pairs in sorted(counts.items(), reverse=True)
        ),
    )
