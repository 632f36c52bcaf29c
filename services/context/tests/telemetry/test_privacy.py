"""A marker in every text field must come out in the reply alone."""

import base64
import json

import pytest

from ibex.context.v1 import context_pb2 as pb
from tests.support.servers import Server, refusal

MARKER = "s3cr3t"
MESSAGE = {
    "role": "user",
    "tool_call_id": MARKER,
    "name": MARKER,
    "extra_json": MARKER,
    "parts": [{"type": MARKER, "text": MARKER, "extra_json": MARKER}],
    "tool_calls": [{"id": MARKER, "name": MARKER, "arguments": MARKER, "extra_json": MARKER}],
}
MEMORY = {"memory_id": MARKER, "content": MARKER, "category": MARKER}
NOT_AN_ID = f"the {MARKER}\n"
ASSEMBLE = {
    "recent_messages": [MESSAGE, {"role": "user", "content": MARKER}],
    "memories": [MEMORY],
    "tool_schemas": [MARKER],
    **dict.fromkeys(["directive", "nonce", "model", "query"], MARKER),
    **dict.fromkeys(["request_id", "trace_id", "span_id"], NOT_AN_ID),
    **dict.fromkeys(["org_id", "agent_id", "session_id", "directive_version_id"], NOT_AN_ID),
}
INJECT = {"messages": [MESSAGE], "directive": MARKER, "mode": MARKER, "request_id": NOT_AN_ID}
BODY = {"model": MARKER, MARKER: MARKER, "messages": [{"role": "user", "content": MARKER}]}
PREPARE = {
    "body": json.dumps(BODY),
    "team": NOT_AN_ID,
    "memories": [MEMORY | {"memory_id": f"the {MARKER}"}],
    **dict.fromkeys(["directive", "mode", "nonce", "query"], MARKER),
    **dict.fromkeys(
        ["request_id", "org_id", "agent_id", "session_id", "directive_version_id"], NOT_AN_ID
    ),
}

FAULT = """
import logging
from ibex_context.rpc import auth, mapping

class Panic(BaseException): ...

def read_message(message):
    print(message, flush=True)
    raise {kind}(str(message))

def complain(*_):
    logging.getLogger("library").error("cannot read %s", "s3cr3t", exc_info=ValueError("s3cr3t"))

mapping.read_message, auth.TokenCheck.__call__ = read_message, complain
mapping._WireMessages.is_system = staticmethod(read_message)
"""


def test_successes_and_refusals():
    bad_assemblies = [
        {"nonce": f"{MARKER}!"},
        {"recent_messages": [{"role": MARKER, "content": MARKER}]},
        {"recent_messages": [{**MESSAGE, "content": MARKER}]},
        {"memories": [{**MEMORY, "memory_id": f"{MARKER}\n"}]},
        {"tool_schemas": [MARKER] * 1001},
        {"directive": None},
        {"max_context_tokens": 1},
    ]
    clash = [{"role": "system", "name": f"{MARKER}{i}"} for i in range(2)]
    with Server(log_level="debug") as server:
        assert MARKER in server.assemble(**ASSEMBLE).assembled_context
        assert MARKER in str(server.inject(**INJECT))
        errors = [refusal(server.assemble, **ASSEMBLE | bad) for bad in bad_assemblies]
        errors.append(refusal(server.inject, **INJECT | {"messages": clash}, merge_system=True))
        reply = server.prepare(**PREPARE)
        assert MARKER in reply.body
        assert MARKER.encode() not in base64.urlsafe_b64decode(reply.receipt)
        for receipt, usage in [
            (MARKER, "{}"),
            (reply.receipt, MARKER),
            (reply.receipt, f'"{MARKER}"'),
        ]:
            report = pb.ReportUsageRequest(receipt=receipt, usage=usage)
            errors.append(refusal(server.stub.ReportUsage, report))
        usage = json.dumps({"prompt_tokens": 9, MARKER: MARKER, "iterations": [{"model": MARKER}]})
        server.stub.ReportUsage(pb.ReportUsageRequest(receipt=reply.receipt, usage=usage))
        fields = ("api", "body", "memory_placement")
        errors += [refusal(server.prepare, **PREPARE | {field: MARKER}) for field in fields]
        errors.append(refusal(server.prepare, **PREPARE, max_input_tokens=1))
        errors.append(refusal(server.raw, "InjectDirective", b"\x12\x07\xff" + MARKER.encode()))
        server.logged(reason="MALFORMED_REQUEST")
        assert len(server.lines(event="request")) == len(errors) + 3
        assert MARKER not in server.output() + str(errors)


@pytest.mark.parametrize("kind", ["ValueError", "Panic"])
def test_a_handler_that_raises(kind):
    with Server(prelude=FAULT.format(kind=kind), log_level="debug") as server:
        for call, fields in [(server.assemble, ASSEMBLE), (server.inject, INJECT)]:
            assert refusal(call, **fields) == ("INTERNAL", "INTERNAL", "internal error", {})
        line = server.logged(method="InjectDirective", level="error", error=kind)
        assert line["stack"][-1].endswith("read_message")
        assert server.lines(logger="library")
        assert MARKER not in server.output()
        assert server.inject(directive="still serving").applied
