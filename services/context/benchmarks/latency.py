"""One caller at a time: the string RPCs against a no-op server and LangChain."""

import sys
from contextlib import ExitStack
from statistics import mean, median

from benchmarks import workload
from benchmarks.measuring import OURS, caller, interleave, megabytes, percentile, table
from benchmarks.reference import tiktoken_counts
from ibex.context.v1 import context_pb2 as pb
from tests.support.servers import DEFAULTS, Server


def main() -> None:
    over_grpc("Typical AssembleContext", "AssembleContext", workload.assemble_requests(2000))
    over_grpc("Large AssembleContext", "AssembleContext", workload.assemble_requests(400, scale=10))
    over_grpc("InjectDirective", "InjectDirective", workload.inject_requests(5000))


def over_grpc(title: str, method: str, requests: list) -> None:
    payloads = workload.payloads(requests)
    with ExitStack() as stack:
        servers = {OURS: stack.enter_context(Server(**DEFAULTS))}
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
