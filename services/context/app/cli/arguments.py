"""The command line."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from ..apis import APIS
from ..base.text import has_lone_surrogate
from ..chat.options import PrepareOptions
from ..client.requests import ForgetFields, PrepareFields
from ..report import By


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser(
        prog="ibex-context",
        description="Add a directive and memories to LLM requests, and fit them to the window.",
        epilog="Settings are IBEX_CONTEXT_* environment variables.",
    )
    parser.add_argument("--version", action="version", version=version("ibex-context"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    commands.add_parser("serve", help="run the gRPC server")

    health = commands.add_parser("health", help="exit 0 if a server is serving, else 1")
    _add_server_options(health, without_addr="IBEX_CONTEXT_GRPC_ADDR", timeout=3)

    assemble = commands.add_parser("assemble", help="run AssembleContext on a JSON request")
    view = assemble.add_mutually_exclusive_group()
    view.add_argument("--text", action="store_true", help="print the assembled string alone")
    view.add_argument("--explain", action="store_true", help="show where the token budget went")

    inject = commands.add_parser("inject", help="run InjectDirective on a JSON request")
    prepare = commands.add_parser("prepare", help="run PrepareChat on a provider's request body")
    prepare.add_argument("--api", choices=APIS, default="openai_chat", help="default: openai_chat")
    _add_options(prepare, PrepareFields)
    prepare.add_argument(
        "--route", metavar="NAME", help="start from this route in IBEX_CONTEXT_ROUTES_FILE"
    )
    prepare.add_argument("--explain", action="store_true", help="show the budget and the edits")
    for command in (assemble, inject, prepare):
        command.add_argument(
            "file", metavar="FILE", nargs="?", default="-", help="default: standard input"
        )
        _add_server_options(command, without_addr="run in this process", timeout=10)

    forget = commands.add_parser("forget", help="erase the memories that a server's journal keeps")
    _add_options(forget, ForgetFields)
    _add_server_options(forget, without_addr="IBEX_CONTEXT_GRPC_ADDR", timeout=15)

    replay = commands.add_parser("replay", help="show from your logs what clearing would save")
    replay.add_argument(
        "paths",
        metavar="PATH",
        nargs="+",
        help="files or folders of request bodies, or of Claude Code's, Codex's or LiteLLM's logs",
    )
    replay.add_argument("--api", choices=APIS, help="of the bodies; default: worked out")
    _add_options(replay, PrepareOptions)
    replay.add_argument("--json", action="store_true", help="print the figures for scripts")

    report = commands.add_parser("report", help="sum the bill from the server's own log")
    report.add_argument("paths", metavar="LOG", nargs="+", help="files or folders, or - for stdin")
    view = report.add_mutually_exclusive_group()
    view.add_argument("--by", choices=get_args(By), default="route", help="default: route")
    view.add_argument("--conversation", metavar="ID", help="show this one, call by call")
    view = report.add_mutually_exclusive_group()
    view.add_argument("--csv", action="store_true", help="print the rows for a spreadsheet")
    view.add_argument("--json", action="store_true", help="print the figures for scripts")

    routes = commands.add_parser("routes", help="check a routes file, and show each route")
    routes.add_argument("file", metavar="FILE", type=Path)

    models = commands.add_parser("models", help="show what model names resolve to")
    models.add_argument("names", metavar="NAME", nargs="+")

    return parser.parse_args(argv)


def _add_options(parser: ArgumentParser, options: type) -> None:
    for name, annotation in options.__annotations__.items():
        (kind, about), flag = get_args(annotation), f"--{name.replace('_', '-')}"
        if kind is bool:
            parser.add_argument(flag, action="store_true", default=None, help=about)
        elif kind is int:
            parser.add_argument(flag, type=tokens, metavar="N", help=about)
        elif name == "memories":
            parser.add_argument(flag, metavar="FILE", help=f"{about}, as a JSON list")
        elif kind == Sequence[str]:
            parser.add_argument(flag, type=names, action="extend", metavar="NAME,…", help=about)
        else:
            parser.add_argument(flag, type=text, metavar="TEXT", help=about)


def _add_server_options(parser: ArgumentParser, *, without_addr: str, timeout: int) -> None:
    group = parser.add_argument_group(
        "calling a server", "The token is the first in IBEX_CONTEXT_GRPC_SERVICE_TOKEN."
    )
    group.add_argument("--addr", metavar="HOST:PORT", help=f"default: {without_addr}")
    group.add_argument(
        "--timeout", type=seconds, default=timeout, metavar="SECONDS", help=f"default: {timeout}"
    )
    group.add_argument("--tls", action="store_true", help="use TLS; the options below imply it")
    group.add_argument("--tls-ca", metavar="FILE", help="the authority to trust")
    group.add_argument("--tls-cert", metavar="FILE", help="a client certificate, for mutual TLS")
    group.add_argument("--tls-key", metavar="FILE", help="its key")
    group.add_argument("--tls-server-name", metavar="NAME", help="the name on the certificate")


def seconds(text: str) -> float:
    if not 0 < (value := float(text)) <= 86_400:
        raise ValueError(text)
    return value


def tokens(text: str) -> int:
    if not 0 <= (value := int(text)) < 2**31:
        raise ValueError(text)
    return value


def text(value: str) -> str:
    if has_lone_surrogate(value):  # how Python holds bytes that are not in the locale's encoding
        raise ArgumentTypeError("is not valid text")
    return value


def names(value: str) -> list[str]:
    return [name.strip() for name in text(value).split(",")]
