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
create table links (body integer primary key, apis, match, follows unique);
create table ends (key, is_followed, body, primary key (key, is_followed, body)) without rowid;
create index shortest_first on bodies (length);
create index ends_of on ends (body);
"""

# Of the bodies that have a key, one that nothing follows yet: the last before this one, if any is.
_BEST_END = """
select coalesce(
    (select max(body) from ends where key = :key and is_followed = false and body < :body),
    (select body from ends where key = :key order by is_followed, body limit 1)
)"""

_Match = Literal["whole", "but its last", "retry"]
"""How much of an earlier body a later one has. A retry has all of it, and no more."""


class _Shape(NamedTuple):
    """What bodies are joined by."""

    model: str
    setup: int
    apis: list[str]
    digests: list[int]

    def ends(self, *, is_alone: bool) -> Iterator[int]:
        """The keys that others find it by. The same body again is a retry only within a series."""
        yield from self._keys(self.digests[-1:], ["whole"] if is_alone else ["whole", "retry"])
        yield from self._keys(self.digests[-2:-1], ["but its last"])

    def starts(self) -> Iterator[tuple[int, _Match]]:
        """The keys of the bodies that it could continue, the longest first."""
        backwards = self.digests[::-1]
        yield from self._keys(backwards[:1], ["retry"]).items()
        yield from self._keys(backwards[1:2], ["whole"]).items()
        for digest in backwards[2:]:
            yield from self._keys([digest], ["whole", "but its last"]).items()

    def _keys(self, digests: list[int], matches: list[_Match]) -> dict[int, _Match]:
        """Many may be given one task, so the same setup is the best match, then the same model."""
        likenesses = (self.setup, self.model, None)
        return {hash(one): one[-1] for one in product(digests, likenesses, self.apis, matches)}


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
        firsts = "select body, apis, match from links where follows is null order by body"
        for first in self._db.execute(firsts):
            yield self._recording(*first)

    def _link(self, body: int, shape: _Shape) -> None:
        """If the earlier body is followed already, this one starts a branch."""
        db, follows, apis = self._db, None, shape.apis
        earlier, match = self._continued_by(body, shape)
        if earlier and not self._row("select 1 from links where follows = ?", earlier):
            db.execute("update ends set is_followed = true where body = ?", [follows := earlier])
            (its_apis,) = self._row("select apis from links where body = ?", earlier)
            apis = [api for api in apis if api in its_apis.split()]
        db.execute("insert into links values (?, ?, ?, ?)", (body, " ".join(apis), match, follows))
        ends = shape._replace(apis=apis).ends(is_alone=not earlier)
        db.executemany("insert into ends values (?, false, ?)", ((key, body) for key in ends))

    def _continued_by(self, body: int, shape: _Shape) -> tuple[int, _Match] | tuple[None, None]:
        for key, match in shape.starts():
            if earlier := self._db.execute(_BEST_END, {"key": key, "body": body}).fetchone()[0]:
                return earlier, match
        return None, None

    def _recording(self, body: int, apis: str, match: _Match | None) -> Recording:
        text = cache(lambda key: self._row("select data from texts where key = ?", key)[0])
        names, requests = list[str](), list[Request]()
        link: Any = body, apis, match
        while link:
            body, apis, match = link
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
        if not match and not last.usage:  # it neither continues a body nor is continued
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
