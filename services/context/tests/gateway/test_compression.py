"""Compressed bodies that come in several frames, end too soon, or unpack without end."""

import gzip

import pytest
import pyzstd

from ibex_context.gateway.compression import as_far_as_it_goes, decompressed
from ibex_context.gateway.outcomes import Refused


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", pyzstd.compress)])
def test_a_request_is_read_through_its_frames_and_refused_if_cut(encoding, pack):
    frames = pack(b"one ") + pack(b"two")
    assert b"".join(decompressed(frames, encoding)) == b"one two"
    with pytest.raises(Refused, match=f"not valid {encoding}"):
        list(decompressed(frames[:-1], encoding))


def test_a_response_in_zstd_gives_the_frames_that_came_whole():
    frames = pyzstd.compress(b"one ") + pyzstd.compress(b"two ") + pyzstd.compress(b"three")[:7]
    assert as_far_as_it_goes(frames, "zstd") == b"one two "


def test_a_response_in_zstd_is_unpacked_only_so_far():
    frames = pyzstd.compress(bytes(10 << 20)) * 100
    assert len(as_far_as_it_goes(frames, "zstd")) == 64 << 20
