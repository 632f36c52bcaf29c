"""Works out a file's format, and hands its rows to the reader for that."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice, pairwise

from ..apis.body import type_name
from ..billing.usage import Reported, usage_if_counted
from ..errors import CommandError, ContextError
from . import bodies, claude_code, codex, litellm
from .joining import Joiner
from .recordings import Recording, Row, UsageOf

READABLE = (
    "replay reads request bodies of any API, bare or in a wrapper that has `body`; "
    "LiteLLM's logging payloads; Claude Code's session logs; and Codex's rollouts"
)

_MOST_STRANGE_ROWS, _LINES_TO_SEE = 10_000, 20

OnBadRow = Callable[[str], None]


class UnknownFormatError(CommandError):
    pass


class LogReader:
    """For all of a run's files, since a conversation or a copy of it may be in several."""

    def __init__(self, api: str | None = None) -> None:
        self._api, self._counted, self._joiner = api, set[int](), Joiner()

    def read(self, name: str, lines: Iterable[str], warn: OnBadRow) -> Iterable[Recording]:
        """Gives an agent's sessions as it reads them, and keeps bodies for `finish`.

        Damaged usage, and a torn line in an agent's log, are only warned of. Other faults raise.
        """
        found, seen = _rows(name, iter(lines)), list[Row | str]()
        usage_of = _usage_reader(name, warn)

        def rows(on_bad_row: OnBadRow) -> Iterator[Row]:
            for one in chain(seen, found):
                if isinstance(one, Row):
                    yield one
                else:
                    on_bad_row(one)

        for one in islice(found, _MOST_STRANGE_ROWS):
            seen.append(one)
            row = one.value if isinstance(one, Row) else {}
            if claude_code.recognises(row):
                return claude_code.read(name, rows(warn), usage_of, self._counted)
            if codex.recognises(row):
                return codex.read(name, rows(warn), usage_of, self._counted)
            if litellm.recognises(row):
                self._joiner.add(bodies.read(litellm.as_bodies(rows(_refuse)), usage_of, None))
                return ()
            if bodies.recognises(row):
                self._joiner.add(bodies.read(rows(_refuse), usage_of, self._api))
                return ()
        faults = (one for one in seen if isinstance(one, str))
        raise UnknownFormatError(f"{next(faults, f'{name}: is in no known format')}. {READABLE}")

    @property
    def bodies_kept(self) -> int:
        return len(self._joiner)

    def finish(self) -> Iterator[Recording]:
        return self._joiner.conversations()


def _usage_reader(name: str, warn: OnBadRow) -> UsageOf:
    warn_once = cache(warn)

    def usage_of(usage: object) -> Reported | None:
        try:
            return None if usage is None else usage_if_counted(usage)
        except ContextError as error:
            warn_once(f"{name}: left out damaged usage, so the figures may be wrong: {error}")
            return None

    return usage_of


def _refuse(fault: str) -> None:
    raise CommandError(fault)


def _rows(name: str, text: Iterator[str]) -> Iterator[Row | str]:
    """A row that is bad is given as its fault. JSON Lines may start in the middle of a line."""
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    head = list(islice(lines, _LINES_TO_SEE))
    # Within one JSON value, an object is neither the first line, the last, nor next to another.
    whole = chain([True], (_is_object(line) for _, line in head), [len(head) < _LINES_TO_SEE])
    is_lines = len(head) > 1 and any(map(all, pairwise(whole)))
    for number, piece in chain(head, lines) if is_lines else [(0, _joined(chain(head, lines)))]:
        where = f"{name}, line {number}" if is_lines else name
        try:
            value = json.loads(piece)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, " * (not is_lines) + f"column {error.colno}"
            yield f"{where}: is not valid JSON at {place}: {error.msg.removesuffix(' at')}"
            continue
        except (RecursionError, ValueError):
            yield f"{where}: is nested too deeply, or has a number with too many digits"
            continue
        is_array = isinstance(value, list) and not is_lines
        for index, one in enumerate(value if is_array else [value], 1):
            place = f"{where}, body {index}" if is_array else where
            if isinstance(one, dict):
                yield Row(place, one)
            else:
                yield f"{place}: must be a JSON object, not {type_name(one)}"


def _joined(lines: Iterable[tuple[int, str]]) -> str:
    """With each on the line that it was on."""
    pieces = pairwise(chain([(0, "")], lines))
    return "".join("\n" * (number - before - 1) + line for (before, _), (number, line) in pieces)


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
