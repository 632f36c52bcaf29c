"""Joins logged bodies into conversations, whatever files and order they came in.

A body continues a shorter one that it starts with, apart from that one's last message, which a
client may change. A body that stands alone, and has no usage, is taken for a conversation's last
request, and the earlier ones are worked out.

No conversation is known to be whole until the last file ends, so the bodies wait in a temporary
database. SQLite keeps a few megabytes of that in memory, and the rest in a file that has no name.
"""

import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from ..apis import APIS
from ..apis.api import Api
from ..apis.body import decode_again
from .bodies import LoggedBody
from .recordings import Recording, Request, requests_up_to

_TABLES = """
create table texts (key integer primary key, data);  -- each frame and item, once
create table bodies (id integer primary key, length, shape, contents);  -- the last two are pickled
create table links (
    body integer primary key,
    turn,  -- the body that it is a retry of, or else its own id
    apis,  -- those that can read it and the bodies before it
    match,  -- null if it continues nothing
    follows unique  -- the body before it; null if it starts a conversation or a branch
);
create table ends (key, is_followed, turn, primary key (key, is_followed, turn)) without rowid;
create index shortest_first on bodies (length);
create index attempts on links (turn);
create index ends_of on ends (turn);
"""

_Match = Literal["whole", "but its last"]
"""How much of an earlier body a later one has."""
_Keys = Iterator[tuple[int, _Match]]


class _Shape(NamedTuple):
    """What bodies are joined by."""

    model: str
    setup: int
    apis: list[str]
    digests: list[int]

    def ends(self) -> _Keys:
        """The keys that others find it by."""
        yield from self.twins()
        yield from self._keys(self.digests[-2:-1], "but its last")

    def twins(self) -> _Keys:
        """The keys of the bodies that have the same messages."""
        return self._keys(self.digests[-1:], "whole")

    def starts(self) -> _Keys:
        """The keys of the shorter bodies that it could continue, the best first."""
        yield from self._keys(self.digests[-2:-1], "whole")
        yield from self._keys(self.digests[-3::-1], "whole", "but its last")

    def _keys(self, digests: list[int], *matches: _Match) -> _Keys:
        """Many may be given one task, so the same setup is the best match, then the same model."""
        for digest in digests:
            for likeness in (self.setup, self.model, None):
                for api, match in product(self.apis, matches):
                    yield hash((digest, likeness, api, match)), match


class _End(NamedTuple):
    turn: int | None = None
    is_followed: bool = False
    match: _Match | None = None


class Joiner:
    """Its methods raise `sqlite3.Error` if the database cannot be written."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript(_TABLES)

    def __len__(self) -> int:
        return int(self._row("select count(*) from bodies")[0])

    def add(self, bodies: Iterable[LoggedBody]) -> None:
        """If reading them raises, none is added."""
        with self._db:
            for where, apis, request, setup, digests in bodies:
                texts = [(hash(data), data) for data in (request.frame, *request.items)]
                self._db.executemany("insert or ignore into texts values (?, ?)", texts)
                shape = _Shape(request.model, setup, [api.name for api in apis], digests)
                contents = where, replace(request, frame=b"", history=[]), [k for k, _ in texts]
                row = len(digests), pickle.dumps(shape), pickle.dumps(contents)
                self._db.execute("insert into bodies values (null, ?, ?, ?)", row)

    def conversations(self) -> Iterator[Recording]:
        """Call it once, after the last file."""
        for body, shape in self._db.execute("select id, shape from bodies order by length, id"):
            self._link(body, pickle.loads(shape))
        for (first,) in self._db.execute("select body from links where follows is null order by 1"):
            yield self._recording(first)

    def _link(self, body: int, shape: _Shape) -> None:
        db, turn, follows, apis = self._db, body, None, shape.apis
        earlier, is_followed, match = self._best_end(body, shape.starts())
        if is_followed:  # so this is a retry of what follows, or else it starts a branch
            earlier, match = self._best_end(body, shape.twins()).turn, "whole"
            turn = earlier or body
        elif earlier:
            db.execute("update ends set is_followed = true where turn = ?", [earlier])
        if earlier:
            last_attempt = "select body, apis from links where turn = ? order by body desc limit 1"
            follows, its_apis = self._row(last_attempt, earlier)
            apis = [api for api in apis if api in its_apis.split()]
        link = body, turn, " ".join(apis), match, follows
        db.execute("insert into links values (?, ?, ?, ?, ?)", link)
        ends = ((key, turn) for key, _ in shape._replace(apis=apis).ends())
        db.executemany("insert or ignore into ends values (?, false, ?)", ends)

    def _best_end(self, body: int, keys: _Keys) -> _End:
        """For the first key that any turn has.

        Best is the last open turn that was logged before `body`, then any open one, then any.
        """
        best = "select turn, is_followed from ends where key = ? order by is_followed, turn limit 1"
        nearest = "select max(turn) from ends where key = ? and is_followed = false and turn < ?"
        for key, match in keys:
            if found := self._row(best, key):
                turn, is_followed = found
                return _End(self._row(nearest, key, body)[0] or turn, is_followed, match)
        return _End()

    def _recording(self, first: int) -> Recording:
        text = cache(lambda key: self._row("select data from texts where key = ?", key)[0])
        names, requests, is_alone = list[str](), list[Request](), True
        link = self._row("select body, apis, match from links where body = ?", first)
        while link:
            body, apis, match = link
            is_alone &= not match
            (contents,) = self._row("select contents from bodies where id = ?", body)
            where, request, keys = pickle.loads(contents)
            request.frame, *request.history = map(text, keys)
            if requests:
                answer_at = requests[-1].size - (match == "but its last")
                requests[-1].answer = request.history[answer_at:]
                request = request.sharing_with(requests[-1])
            names.append(where)
            requests.append(request)
            link = self._row("select body, apis, match from links where follows = ?", body)
        api, last = APIS[apis.split()[0]], requests[-1]
        if is_alone and not last.usage:
            requests = list(requests_up_to(last, api)) or requests
        return Recording(
            name=names[0],
            api=api,
            requests=requests,
            worked_out=len(requests) - len(names),
            doubts=_doubts(api, last),
        )

    def _row(self, query: str, *values: int) -> Any:
        return self._db.execute(query, values).fetchone()


def _doubts(api: Api, request: Request) -> list[str]:
    """If such a message is the assistant's, a request is missed."""
    places = [at for at, data in enumerate(request.items) if api.lacks_role(decode_again(data))]
    more = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
    said = "body.{}[{}]{} has no known role, so the figures may be wrong"
    return [said.format(api.items_key, at, more) for at in places[:1]]
