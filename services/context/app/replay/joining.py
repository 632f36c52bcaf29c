"""Joins logged bodies into conversations, whatever files and order they came in.

A body continues a shorter one that it starts with, apart from that one's last message, which a
client may change. A body that stands alone, and has no usage, is taken for a conversation's last
request, and the earlier ones are worked out.

No conversation is known to be whole until the last file ends, so the bodies wait on a shelf.
"""

import io
import pickle
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import product
from operator import attrgetter
from tempfile import SpooledTemporaryFile
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ..apis.api import Api
from ..apis.body import decode_again
from .bodies import LoggedBody
from .recordings import Recording, Request, requests_up_to

_MOST_IN_MEMORY = 8 * 1024 * 1024


class _Shelf:
    """Once it is large, it is a file that has no name and that only this user can read."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        self._places: dict[int, int] = {}

    def put(self, value: object) -> int:
        place = self._file.seek(0, io.SEEK_END)
        pickle.dump(value, self._file)
        self._file.flush()
        return place

    def put_once(self, data: bytes) -> int:
        if (key := hash(data)) not in self._places:
            self._places[key] = self.put(data)
        return self._places[key]

    def get(self, place: int) -> Any:
        self._file.seek(place)
        return pickle.load(self._file)

    def close(self) -> None:
        self._file.close()


class _Logged(Struct, eq=False):
    request_at: int
    digests_at: int
    """Both are places on the shelf."""
    length: int
    """How many digests it has."""
    apis: list[Api]
    """Those that can read it and the bodies before it."""
    is_alone: bool = True
    is_first: bool = True
    keeps_last_message: bool = True
    """That of the body before it."""
    next: "_Logged | None" = None


class Joiner:
    def __init__(self) -> None:
        self._logged, self._shelf = list[_Logged](), _Shelf()

    def __len__(self) -> int:
        return len(self._logged)

    def add(self, bodies: Iterable[LoggedBody]) -> None:
        """If reading them raises, none is added."""
        self._logged += [self._shelved(body) for body in bodies]

    def conversations(self) -> Iterator[Recording]:
        """Call it once, after the last file."""
        with closing(self._shelf):
            self._link()
            yield from (self._recording(one) for one in self._logged if one.is_first)

    def _shelved(self, body: LoggedBody) -> _Logged:
        (where, apis, request, digests), shelf = body, self._shelf
        places = list(map(shelf.put_once, [request.frame, *request.items]))
        request_at = shelf.put((where, replace(request, frame=b"", history=[]), places))
        return _Logged(request_at, shelf.put((request.model, digests)), len(digests), apis)

    def _link(self) -> None:
        ends: dict[int, tuple[_Logged, int]] = {}  # with its last digest
        for one in sorted(self._logged, key=attrgetter("length")):
            model, digests = self._shelf.get(one.digests_at)
            found = (ends[key] for key in _keys(digests[::-1], model, one.apis) if key in ends)
            for earlier, last in found:
                # The same body again is a retry, if anything shows that it is one of a series.
                if one.length > earlier.length or (last == digests[-1] and not earlier.is_alone):
                    one.is_alone = earlier.is_alone = False
                    if not earlier.next:  # or else it is a branch
                        earlier.next, one.is_first = one, False
                        one.keeps_last_message = last in digests
                        one.apis = [api for api in one.apis if api in earlier.apis]
                    break
            for key in _keys(digests[-2:-1], model, one.apis):
                ends.setdefault(key, (one, digests[-1]))
            for key in _keys(digests[-1:], model, one.apis):
                ends[key] = one, digests[-1]

    def _recording(self, first: _Logged) -> Recording:
        chain, shared = [first], cache(self._shelf.get)
        while chain[-1].next:
            chain.append(chain[-1].next)
        names, requests, api = list[str](), list[Request](), chain[-1].apis[0]
        for one in chain:
            where, request, places = self._shelf.get(one.request_at)
            request.frame, *request.history = map(shared, places)
            if requests:  # a last message that was not kept leaves the answer one place earlier
                start = requests[-1].length - (not one.keeps_last_message)
                requests[-1].answer = request.history[start:]
            names.append(where)
            requests.append(request)
        doubts = _doubts(api, last := requests[-1])
        if first.is_alone and not last.usage:
            requests = list(requests_up_to(last, api)) or requests
        return Recording(name=names[0], api=api, requests=requests, doubts=doubts)


def _keys(digests: list[int], model: str, apis: list[Api]) -> Iterator[int]:
    """The same model is a better match than another, since two may be given one task."""
    return map(hash, product(digests, (model, None), apis))


def _doubts(api: Api, request: Request) -> list[str]:
    """If such a message is the assistant's, a request is missed."""
    places = [at for at, data in enumerate(request.items) if api.lacks_role(decode_again(data))]
    more = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
    said = "body.{}[{}]{} has no known role, so the figures may be wrong"
    return [said.format(api.items_key, at, more) for at in places[:1]]
