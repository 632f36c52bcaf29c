"""Works out a file's format, and hands its rows to the reader for that."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator

from ..apis.body import type_name
from ..errors import CommandError
from . import bodies, claude_code, codex, litellm
from .joining import Joiner
from .recordings import Recording, Row

READABLE = (
    "replay reads request bodies of any API, bare or in a wrapper that has `body`; "
    "LiteLLM's logging payloads; Claude Code's session logs; and Codex's rollouts"
)

OnBadRow = Callable[[str], None]


class UnknownFormatError(CommandError):
    pass


class LogReader:
    """For all of a run's files, since a conversation or a copy of it may be in several."""

    def __init__(self, api: str | None = None) -> None:
        self._api, self._counted, self._joiner = api, set[Hashable](), Joiner()

    def read(self, name: str, text: str, warn: OnBadRow) -> Iterable[Recording]:
        """Gives an agent's sessions at once, and keeps bodies for `finish`.

        An agent's log may have a torn line, which is only warned of. Other faults raise.
        """
        faults: list[str] = []
        for _, row in _rows(name, text, faults.append):
            if claude_code.recognises(row):
                return claude_code.read(name, _rows(name, text, warn), self._counted)
            if codex.recognises(row):
                return codex.read(name, _rows(name, text, warn), self._counted)
            if litellm.recognises(row):
                self._joiner.add(bodies.read(litellm.as_bodies(_rows(name, text, _refuse)), None))
                return ()
            if bodies.recognises(row):
                self._joiner.add(bodies.read(_rows(name, text, _refuse), self._api))
                return ()
        cause = faults[0] if faults else f"{name}: is in no known format"
        raise UnknownFormatError(f"{cause}. {READABLE}")

    def finish(self) -> Iterator[Recording]:
        return self._joiner.conversations()


def _refuse(fault: str) -> None:
    raise CommandError(fault)


def _rows(name: str, text: str, on_bad_row: OnBadRow) -> Iterator[Row]:
    """JSON Lines start or end with a line that is a whole object."""
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    is_lines = len(lines) > 1 and any(_is_object(line) for _, line in (lines[0], lines[-1]))
    for number, piece in lines if is_lines else [(0, text)]:
        where = f"{name}, line {number}" if is_lines else name
        try:
            value = json.loads(piece)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, " * (not is_lines) + f"column {error.colno}"
            on_bad_row(f"{where}: is not valid JSON at {place}: {error.msg.removesuffix(' at')}")
            continue
        except (RecursionError, ValueError):
            on_bad_row(f"{where}: is nested too deeply, or has a number with too many digits")
            continue
        is_array = isinstance(value, list) and not is_lines
        for index, one in enumerate(value if is_array else [value], 1):
            place = f"{where}, body {index}" if is_array else where
            if isinstance(one, dict):
                yield Row(place, one)
            else:
                on_bad_row(f"{place}: must be a JSON object, not {type_name(one)}")


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
