"""The `ibex-context` command."""

import os
import sys
from collections.abc import Sequence

from ..errors import CommandError, ContextError
from ..settings import load_settings
from .arguments import parse_arguments


def main(argv: Sequence[str] | None = None) -> int:
    args = parse_arguments(argv)
    # gRPC's C core writes unstructured lines of its own to standard error. It reads this variable
    # once, as it loads, which is why the commands are imported after it is set.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        from .commands import COMMANDS

        COMMANDS[args.command](args, load_settings())
    except (CommandError, ContextError) as error:
        print(f"ibex-context: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
