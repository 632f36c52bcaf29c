"""Compressed bodies that come in several frames, end too soon, or unpack without end."""

import asyncio
import gzip
import threading

import pytest
import pyzstd

from ibex_context.gateway.compression import as_far_as_it_goes, decompressed
from ibex_context.gateway.outcomes import Refused


async def unpack(body, encoding):
    return b"".join([chunk async for chunk in decompressed(body, encoding)])


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", pyzstd.compress)])
def test_a_request_is_read_through_its_frames_and_refused_if_cut(encoding, pack):
    frames = pack(b"one ") + pack(b"two")
    assert asyncio.run(unpack(frames, encoding)) == b"one two"
    with pytest.raises(Refused, match=f"not valid {encoding}"):
        asyncio.run(unpack(frames[:-1], encoding))


def test_a_request_is_not_unpacked_on_the_event_loop(monkeypatch):
    threads = []
    monkeypatch.setattr("gzip.GzipFile.read", lambda *_: threads.append(threading.current_thread()))
    asyncio.run(unpack(b"", "gzip"))
    assert [thread.name.split("_")[0] for thread in threads] == ["unpack"]


def test_a_response_in_zstd_gives_the_frames_that_came_whole():
    frames = pyzstd.compress(b"one ") + pyzstd.compress(b"two ") + pyzstd.compress(b"three")[:7]
    assert as_far_as_it_goes(frames, "zstd") == b"one two "


def test_a_response_in_zstd_is_unpacked_only_so_far():
    frames = pyzstd.compress(bytes(10 << 20)) * 100
    assert len(as_far_as_it_goes(frames, "zstd")) == 64 << 20
