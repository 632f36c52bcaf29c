"""A grpc.aio server on uvloop that does nothing but its handler: no log, no checks, no thread.

python -m benchmarks.bare_server floor REPLY_BYTES
python -m benchmarks.bare_server langchain tiktoken|toktok

It is also an external processor for Envoy, which gives each body back as it came.
"""

import json
import sys
from collections.abc import AsyncIterator, Callable

import grpc
import uvloop

from ibex.context.v1 import context_pb2 as pb
from ibex.extproc.v1 import ext_proc_pb2 as envoy

_LIFETIME_SECONDS = 1800


def _floor(reply_bytes: str) -> Callable[[bytes], bytes]:
    reply = b"x" * int(reply_bytes)
    return lambda _: reply


def _langchain(tokenizer: str) -> Callable[[bytes], bytes]:
    from benchmarks import peer

    if tokenizer == "tiktoken":
        from benchmarks.reference import tiktoken_counts as count
    else:
        from tests.support.counting import count_tokens as count

    def answer(payload: bytes) -> bytes:
        text = peer.assemble(pb.AssembleContextRequest.FromString(payload), count)
        return pb.AssembleContextResponse(assembled_context=text).SerializeToString()

    return answer


async def _echo(events: AsyncIterator[envoy.ProcessingRequest], _: object) -> AsyncIterator:
    async for event in events:
        kind, mutation = event.WhichOneof("request"), {"body": event.request_body.body}
        edits = {"response": {"body_mutation": mutation}} if kind == "request_body" else {}
        yield envoy.ProcessingResponse(**{kind: edits})


async def _serve(answer: Callable[[bytes], bytes]) -> None:
    async def handle(payload: bytes, _: object) -> bytes:
        return answer(payload)

    service = pb.DESCRIPTOR.services_by_name["ContextAssemblyService"]
    handlers = dict.fromkeys(service.methods_by_name, grpc.unary_unary_rpc_method_handler(handle))
    codecs = envoy.ProcessingRequest.FromString, envoy.ProcessingResponse.SerializeToString
    process = {"Process": grpc.stream_stream_rpc_method_handler(_echo, *codecs)}
    server = grpc.aio.server(
        options=[("grpc.max_receive_message_length", -1)],
        handlers=[
            grpc.method_handlers_generic_handler(service.full_name, handlers),
            grpc.method_handlers_generic_handler(
                "envoy.service.ext_proc.v3.ExternalProcessor", process
            ),
        ],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(json.dumps({"event": "listening", "addr": f"127.0.0.1:{port}"}), flush=True)
    await server.wait_for_termination(_LIFETIME_SECONDS)


if __name__ == "__main__":
    uvloop.run(_serve({"floor": _floor, "langchain": _langchain}[sys.argv[1]](sys.argv[2])))
