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
from typing import Any

from msgspec.structs import replace

from ..apis import APIS
from ..apis.api import Api
from ..apis.body import decode_again
from .bodies import LoggedBody
from .recordings import Recording, Request, requests_up_to

_TABLES = """
create table texts (key integer primary key, data);  -- each frame and item, once
create table bodies (id integer primary key, length, digests, request);
create table links (
    body integer primary key,
    apis,  -- those that can read it and the bodies before it
    last,  -- its last digest
    is_alone,
    follows unique,  -- the body before it
    keeps_last  -- whether it has that one's last message
);
create table ends (key integer primary key, body);  -- the bodies that another could continue
create index shortest_first on bodies (length);
"""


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
            for where, apis, request, digests in bodies:
                texts = [(hash(data), data) for data in (request.frame, *request.items)]
                self._db.executemany("insert or ignore into texts values (?, ?)", texts)
                rest = where, replace(request, frame=b"", history=[]), [key for key, _ in texts]
                start = request.model, [api.name for api in apis], digests
                row = len(digests), pickle.dumps(start), pickle.dumps(rest)
                self._db.execute("insert into bodies values (null, ?, ?, ?)", row)

    def conversations(self) -> Iterator[Recording]:
        """Call it once, after the last file."""
        for body, start in self._db.execute("select id, digests from bodies order by length, id"):
            self._link(body, *pickle.loads(start))
        firsts = "select body, apis, is_alone from links where follows is null order by body"
        for first in self._db.execute(firsts):
            yield self._recording(*first)

    def _link(self, body: int, model: str, apis: list[str], digests: list[int]) -> None:
        db, follows, keeps_last = self._db, None, True
        if found := self._continued_by(model, apis, digests):
            earlier, its_apis, its_last = found
            db.execute("update links set is_alone = false where body = ?", [earlier])
            if not self._row("select 1 from links where follows = ?", earlier):  # or it's a branch
                follows, keeps_last = earlier, its_last in digests
                apis = [api for api in apis if api in its_apis.split()]
        row = body, " ".join(apis), digests[-1] if digests else 0, not found, follows, keeps_last
        db.execute("insert into links values (?, ?, ?, ?, ?, ?)", row)
        for rule, ends in (("ignore", digests[-2:-1]), ("replace", digests[-1:])):
            rows = ((key, body) for key in _keys(ends, model, apis))
            db.executemany(f"insert or {rule} into ends values (?, ?)", rows)

    def _continued_by(self, model: str, apis: list[str], digests: list[int]) -> Any:
        """The body that shares most with this one, and is shorter or else has been retried.

        The same body again is a retry only if something shows that the first was one of a series.
        """
        query = """
            select body, apis, last from ends join links using (body) join bodies on id = body
            where key = ? and (length < ? or (last = ? and not is_alone))"""
        keys = _keys(digests[::-1], model, apis)
        return next(
            filter(None, (self._row(query, k, len(digests), digests[-1]) for k in keys)), None
        )

    def _recording(self, body: int, apis: str, is_alone: bool) -> Recording:
        text = cache(lambda key: self._row("select data from texts where key = ?", key)[0])
        names, requests = list[str](), list[Request]()
        link: Any = body, apis, True
        while link:
            body, apis, keeps_last = link
            stored = self._row("select request from bodies where id = ?", body)[0]
            where, request, keys = pickle.loads(stored)
            request.frame, *request.history = map(text, keys)
            if requests:  # a last message that was not kept leaves the answer one place earlier
                requests[-1].answer = request.history[requests[-1].size - (not keeps_last) :]
                request = request.sharing_with(requests[-1])
            names.append(where)
            requests.append(request)
            link = self._row("select body, apis, keeps_last from links where follows = ?", body)
        api, last = APIS[apis.split()[0]], requests[-1]
        if is_alone and not last.usage:
            requests = list(requests_up_to(last, api)) or requests
        return Recording(name=names[0], api=api, requests=requests, doubts=_doubts(api, last))

    def _row(self, query: str, *values: int) -> Any:
        return self._db.execute(query, values).fetchone()


def _keys(digests: list[int], model: str, apis: list[str]) -> Iterator[int]:
    """The same model is a better match than another, since two may be given one task."""
    return map(hash, product(digests, (model, None), apis))


def _doubts(api: Api, request: Request) -> list[str]:
    """If such a message is the assistant's, a request is missed."""
    places = [at for at, data in enumerate(request.items) if api.lacks_role(decode_again(data))]
    more = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
    said = "body.{}[{}]{} has no known role, so the figures may be wrong"
    return [said.format(api.items_key, at, more) for at in places[:1]]
