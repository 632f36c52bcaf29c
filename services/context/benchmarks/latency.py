"""One caller at a time: the service against its last release, a no-op server and LangChain."""

import sys
from contextlib import ExitStack
from functools import partial
from statistics import mean, median

from benchmarks import peer, workload
from benchmarks.measuring import OURS, caller, interleave, megabytes, percentile, table, versions
from benchmarks.reference import tiktoken_counts
from ibex.context.v1 import context_pb2 as pb
from ibex_context import inject
from ibex_context.rpc.mapping import read_assemble_request, read_message
from tests.support.counting import count_tokens
from tests.support.servers import DEFAULTS, Server


def main() -> None:
    typical, large = workload.assemble_requests(2000), workload.assemble_requests(400, scale=10)
    injections = workload.inject_requests(5000)
    over_grpc("Typical AssembleContext", "AssembleContext", typical)
    over_grpc("Large AssembleContext", "AssembleContext", large)
    large_against_typical(typical, large)
    over_grpc("InjectDirective", "InjectDirective", injections)
    assemble_in_process("Typical", typical)
    assemble_in_process("Large", large)
    inject_in_process(injections)


def over_grpc(title: str, method: str, requests: list) -> None:
    payloads = workload.payloads(requests)
    with ExitStack() as stack:
        starts = stack.enter_context(versions())
        servers = {name: stack.enter_context(start()) for name, start in starts.items()}
        replies = list(map(caller(servers[OURS], method), payloads[:50]))
        reply_bytes = round(mean(map(len, replies)))
        bare = {"no-op floor": ("floor", reply_bytes)}
        if method == "AssembleContext":
            _check_against_tiktoken(requests, replies)
            bare |= {f"LangChain, {name}": ("langchain", name) for name in ("tiktoken", "toktok")}
        for name, args in bare.items():
            command = (sys.executable, "-m", "benchmarks.bare_server", *map(str, args))
            servers[name] = stack.enter_context(Server(command=command))
        times = interleave({name: caller(s, method) for name, s in servers.items()}, payloads)
        floor = median(times["no-op floor"])
        table(
            f"{title} over gRPC: {mean(map(len, payloads)) / 1000:.0f} KB in, "
            f"{reply_bytes / 1000:.0f} KB out",
            ["", *_COLUMNS, "p50 / floor", "peak MB"],
            (
                [
                    name,
                    *_figures(seconds, times[OURS]),
                    f"{median(seconds) / floor:.2f}",
                    f"{megabytes(servers[name]):.0f}",
                ]
                for name, seconds in times.items()
            ),
        )


def large_against_typical(typical: list, large: list) -> None:
    pairs = list(zip(workload.payloads(typical), workload.payloads(large), strict=False))
    with Server(**DEFAULTS) as server:
        call = caller(server, "AssembleContext")
        times = interleave(
            {"typical": lambda pair: call(pair[0]), "large": lambda pair: call(pair[1])}, pairs
        )
        call(
            pb.AssembleContextRequest(
                model="gpt-4", directive=large[0].directive
            ).SerializeToString()
        )
        print(
            f"\nLarge / typical p50, interleaved: "
            f"{median(times['large']) / median(times['typical']):.1f}. "
            f"Peak with both encodings in use: {megabytes(server):.0f} MB."
        )


def assemble_in_process(title: str, requests: list) -> None:
    assembler = workload.assembler()
    times = interleave(
        {
            OURS: lambda request: assembler.assemble(
                read_assemble_request(request, workload.SETTINGS)
            ),
            "LangChain, tiktoken": partial(peer.assemble, count=tiktoken_counts),
            "LangChain, toktok": partial(peer.assemble, count=count_tokens),
        },
        requests,
    )
    rows = ([name, *_figures(seconds, times[OURS])] for name, seconds in times.items())
    table(f"{title} assembly in process, from a decoded request", ["", *_COLUMNS], rows)


def inject_in_process(requests: list) -> None:
    inputs = [(list(map(read_message, r.messages)), r.directive) for r in requests]
    modes = ("system_first", "system_append", "user_prepend")
    times = interleave({m: lambda args, mode=m: inject(*args, mode) for m in modes}, inputs)
    table(
        "inject in process, 20 messages",
        ["", "p50 µs", "p99 µs"],
        ([mode, *(f"{percentile(s, p) * 1e6:.1f}" for p in (50, 99))] for mode, s in times.items()),
    )


_COLUMNS = ["p50 ms", "p99 ms", "calls/s", "p50 / ours"]


def _figures(seconds: list[float], ours: list[float]) -> list[str]:
    return [
        f"{median(seconds) * 1000:.2f}",
        f"{percentile(seconds, 99) * 1000:.2f}",
        f"{1 / mean(seconds):.0f}",
        f"{median(seconds) / median(ours):.2f}",
    ]


def _check_against_tiktoken(requests: list, replies: list[bytes]) -> None:
    for request, encoded in zip(requests, replies, strict=False):
        reply = pb.AssembleContextResponse.FromString(encoded)
        [counted] = tiktoken_counts([reply.assembled_context], reply.encoding)
        if not counted == reply.tokens_used <= request.max_context_tokens:
            raise SystemExit(f"tiktoken counts {counted}, the reply says {reply.tokens_used}")
