from ibex.context.v1 import context_pb2 as pb
from ibex_context.cli.explain import explain

# The whole view is checked where the README shows it.


def test_an_empty_reply_with_no_limit():
    lines = explain(pb.AssembleContextResponse(encoding="o200k_base")).splitlines()
    assert lines[0] == "0 tokens, no limit (o200k_base, an estimate for this model)"
    assert [line.split()[0] for line in lines[2:]] == ["directive", "history", "memories", "tools"]


def test_ids_cannot_steer_or_flood_the_terminal():
    used = {"memory_id": "\x1b[2J\u202e" + "x" * 999, "rank": 1, "exclusion": "budget"}
    row = explain(pb.AssembleContextResponse(memories_used=[used])).splitlines()[-1]
    assert row.isprintable()
    assert len(row) < 100
