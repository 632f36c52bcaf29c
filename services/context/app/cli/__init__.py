"""The `ibex-context` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

from ..errors import CommandError
from ..settings import load_settings


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        settings = load_settings()
        # Late, so that `--help` and a bad setting don't wait for grpc to load.
        from .commands import COMMANDS

        COMMANDS[args.command](args, settings)
    except CommandError as error:
        print(f"ibex-context: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ibex-context",
        description="Assemble LLM prompts and inject directives.",
        epilog="Settings are IBEX_CONTEXT_* environment variables.",
    )
    parser.add_argument("--version", action="version", version=version("ibex-context"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("serve", help="run the gRPC server")
    health = commands.add_parser("health", help="exit 0 if a server is serving, else 1")
    health.add_argument("--addr", help="HOST:PORT (default: IBEX_CONTEXT_GRPC_ADDR)")
    return parser
