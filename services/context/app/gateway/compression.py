"""Bodies that their client has compressed."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from http import HTTPStatus

import zstandard

from .outcomes import Refused

ENCODINGS = ("gzip", "zstd")
_CHUNK_BYTES = 1024 * 1024


def decompressed(body: bytes, encoding: str) -> Iterator[bytes]:
    """In chunks, so that the caller can stop at its limit. Raises `Refused`."""
    read: Callable[[int], bytes]
    if encoding == "gzip":
        read = gzip.GzipFile(fileobj=io.BytesIO(body)).read
    else:
        read = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read
    try:
        yield from iter(lambda: read(_CHUNK_BYTES), b"")
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise Refused(HTTPStatus.BAD_REQUEST, f"the body is not valid {encoding}") from None
