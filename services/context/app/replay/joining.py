"""Joins logged bodies into conversations, whatever files and order they came in.

A body continues a shorter one that it starts with, apart from that one's last message, which a
client may change. A body that stands alone, and has no usage, is taken for a conversation's last
request, and the earlier ones are worked out.
"""

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import product

from msgspec import Struct

from ..apis.api import Api
from ..apis.body import decode_again
from .bodies import LoggedBody
from .recordings import Recording, Request, requests_up_to


class _Logged(Struct):
    recording: Recording
    """Its own at first, and then that of the conversation which it has joined."""
    request: Request
    apis: list[Api]
    """Those that can read it and the bodies before it."""
    digests: list[int]
    """Of each start of its messages."""
    is_alone: bool = True

    def keys(self, digests: list[int]) -> Iterator[Hashable]:
        """The same model is a better match than another, since two may be given one task."""
        return product(digests, (self.request.model, None), self.apis)


class Joiner:
    def __init__(self) -> None:
        self._logged: list[_Logged] = []
        self._shared: dict[bytes, bytes] = {}

    def add(self, bodies: Iterable[LoggedBody]) -> None:
        """If reading them raises, none is added."""
        self._logged += [self._kept(body) for body in bodies]

    def conversations(self) -> Iterator[Recording]:
        ends: dict[Hashable, _Logged] = {}
        for one in sorted(self._logged, key=lambda logged: len(logged.digests)):
            found = (ends[key] for key in one.keys(one.digests[::-1]) if key in ends)
            if earlier := next((other for other in found if _continues(one, other)), None):
                one.is_alone = earlier.is_alone = False
                if earlier.request is earlier.recording.requests[-1]:  # or else it is a branch
                    earlier.request.answer = _answer(earlier, one)
                    earlier.recording.requests.append(one.request)
                    one.apis = [api for api in one.apis if api in earlier.apis]
                    one.recording, earlier.recording.api = earlier.recording, one.apis[0]
            for key in one.keys(one.digests[-2:-1]):
                ends.setdefault(key, one)
            ends |= dict.fromkeys(one.keys(one.digests[-1:]), one)
        for one in self._logged:
            if (recording := one.recording).requests[0] is one.request:
                recording.doubts = _doubts(recording.api, recording.requests[-1])
                if one.is_alone and not one.request.usage:
                    requests = list(requests_up_to(one.request, recording.api))
                    recording.requests = requests or recording.requests
                yield recording

    def _kept(self, body: LoggedBody) -> _Logged:
        where, apis, request = body
        request.items = [self._shared.setdefault(data, data) for data in request.items]
        request.frame = self._shared.setdefault(request.frame, request.frame)
        recording = Recording(name=where, api=apis[0], requests=[request])
        return _Logged(recording, request, apis, list(_digests(apis[0], request)))


def _continues(one: _Logged, earlier: _Logged) -> bool:
    """The same body again is a retry, unless nothing shows that the first was one of a series."""
    is_retry = one.digests == earlier.digests and not earlier.is_alone
    return is_retry or len(one.digests) > len(earlier.digests)


def _answer(earlier: _Logged, one: _Logged) -> list[bytes]:
    """A last message that the client did not keep leaves the answer one place earlier."""
    was_kept = earlier.digests[-1] in one.digests
    return one.request.items[len(earlier.request.items) - (not was_kept) :]


def _digests(api: Api, request: Request) -> Iterator[int]:
    """Clients move breakpoints and change system messages, so those are left out."""
    digest = 0
    for data in request.items:
        if own := _digest(api, data):
            yield (digest := hash((digest, own)))


@lru_cache(4096)
def _digest(api: Api, data: bytes) -> int:
    reading = api.read(decode_again(data), "body")
    return 0 if reading.role == "system" else hash((reading.role, *map(str, reading.texts)))


def _doubts(api: Api, request: Request) -> list[str]:
    """If such a message is the assistant's, a request is missed."""
    places = [at for at, data in enumerate(request.items) if api.lacks_role(decode_again(data))]
    more = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
    said = "body.{}[{}]{} has no known role, so the figures may be wrong"
    return [said.format(api.items_key, at, more) for at in places[:1]]
