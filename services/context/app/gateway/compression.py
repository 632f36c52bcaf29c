"""Compressed requests and responses."""

import asyncio
import gzip
import io
import zlib
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus

import brotli
import pyzstd

from ..base.text import canonical
from .outcomes import Refused

ENCODINGS = ("gzip", "zstd")
_CHUNK_BYTES = 1024 * 1024
_LONGEST_RESPONSE = 64 * _CHUNK_BYTES
# A body of empty frames can take seconds to give one chunk, and nothing else should wait for that.
_UNPACKERS = ThreadPoolExecutor(thread_name_prefix="unpack")


async def decompressed(body: bytes, encoding: str) -> AsyncIterator[bytes]:
    """In chunks, so that the caller can stop at its limit. Raises `Refused`."""
    read = (gzip.open if encoding == "gzip" else pyzstd.open)(io.BytesIO(body)).read
    try:
        while chunk := await asyncio.wrap_future(_UNPACKERS.submit(read, _CHUNK_BYTES)):
            yield chunk
    except (OSError, EOFError, zlib.error, pyzstd.ZstdError):
        raise Refused(HTTPStatus.BAD_REQUEST, f"the body is not valid {encoding}") from None


def as_far_as_it_goes(response: bytes, encoding: str) -> bytes:
    """Its client may have left before its end. Raises ValueError."""
    try:
        match canonical(encoding):
            case "gzip" | "deflate":
                return zlib.decompressobj(wbits=47).decompress(response, _LONGEST_RESPONSE)
            case "br":
                return bytes(
                    brotli.Decompressor().process(response, output_buffer_limit=_LONGEST_RESPONSE)
                )
            case "zstd":
                data = bytearray()
                with pyzstd.open(io.BytesIO(response)) as file, suppress(EOFError):
                    while len(data) < _LONGEST_RESPONSE and (chunk := file.read1(_CHUNK_BYTES)):
                        data += chunk
                return bytes(data)
    except (zlib.error, brotli.error, pyzstd.ZstdError):
        raise ValueError("it is damaged") from None
    return response
