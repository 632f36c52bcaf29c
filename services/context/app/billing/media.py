"""What images, documents and recordings cost. A link is never fetched."""

import base64
import io
import logging
from collections.abc import Callable
from math import ceil
from typing import NamedTuple

import imagesize

from ..apis.parts import Media
from ..tokens.families import Family

_UNSEEN_IMAGE = (1024, 1024)
_LARGE_SIDE = 2000
_HEADER_CHARACTERS = 256 * 1024  # a JPEG's size comes after its thumbnail and colour profile
_UNSEEN_RECORDING_TOKENS = 1000
# For a file that does not give its length.
_BYTES_A_PAGE, _BYTES_A_SECOND = 30_000, {"audio": 16_000, "video": 250_000}

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its warnings quote the caller's file


class MediaCost(NamedTuple):
    tokens: int
    is_seen: bool = False
    """Whether we could see all that its cost depends on."""
    is_large_image: bool = False


def media_cost(media: Media, family: Family, count: Callable[[str], int]) -> MediaCost:
    rates = family.media
    if media.kind == "image":
        header = io.BytesIO(_inline_bytes(media.data, _HEADER_CHARACTERS))
        width, height = imagesize.get(header, exif_rotation=False)
        if 0 < width < 2**32 and 0 < height < 2**32:
            tokens = _image_tokens(width, height, media.detail, family)
            return MediaCost(tokens, True, max(width, height) > _LARGE_SIDE)
        return MediaCost(_image_tokens(*_UNSEEN_IMAGE, media.detail, family), media.detail == "low")
    data = _inline_bytes(media.data, len(media.data))
    if media.kind != "document":
        seconds, frames = _seconds(data) or len(data) / _BYTES_A_SECOND[media.kind], 0.0
        if media.kind == "video":
            whole = rates.low_video_tokens if media.detail == "low" else rates.video_tokens
            frames = (whole - rates.audio_tokens) * media.frame_rate
        shown = max(0, min(seconds, media.span[1]) - media.span[0])
        return MediaCost(ceil(shown * (frames + rates.audio_tokens)) or _UNSEEN_RECORDING_TOKENS)
    if media.data.startswith(("data:text/", "data:application/json", "data:application/xml")):
        return MediaCost(count(data.decode(errors="replace")), is_seen=True)
    return MediaCost((_pages(data) or ceil(len(data) / _BYTES_A_PAGE) or 1) * rates.page_tokens)


def _pages(data: bytes) -> int:
    from pypdf import PdfReader  # here, since most workers never need it

    try:
        return len(PdfReader(io.BytesIO(data)).pages)
    except Exception:  # it is a link, or a file that the provider may still be able to read
        return 0


def _seconds(data: bytes) -> float:
    from tinytag import TinyTag, TinyTagException

    try:
        seconds = TinyTag.get(file_obj=io.BytesIO(data), tags=False).duration or 0
    except TinyTagException:
        return 0
    # A recorder that writes as it goes claims the longest length that the format has.
    longest = len(data) / 1000 if data.startswith(b"RIFF") else 24 * 3600
    return seconds if 0 < seconds <= longest else 0


def _inline_bytes(data: str, most: int) -> bytes:
    """The first `most` characters, decoded. Nothing for a link, or for broken base64."""
    if data.startswith("data:"):
        data = data[data.find(",") + 1 :]
    elif ":" in data[:16]:
        return b""
    try:
        return base64.urlsafe_b64decode("".join(data[:most].split())[: most // 4 * 4] + "==")
    except ValueError:
        return b""


def _image_tokens(width: float, height: float, detail: object, family: Family) -> int:
    rates = family.media
    if family.vendor == "anthropic":
        return min(ceil(width / 28) * ceil(height / 28), rates.most_image_tokens)
    if rates.image_tokens:
        return rates.image_tokens // 4 if detail == "low" else rates.image_tokens
    if rates.image_tiles:
        base, per_tile = rates.image_tiles
        if detail == "low":
            return base
        scale = min(1, 2048 / max(width, height), 768 / min(width, height))
        return base + per_tile * ceil(width * scale / 512) * ceil(height * scale / 512)
    patches = {"low": 256, "high": rates.high_patches}.get(str(detail), rates.auto_patches)
    most = rates.original_patches if detail == "original" else patches
    return ceil(rates.patch_tokens * min(ceil(width / 32) * ceil(height / 32), most))
