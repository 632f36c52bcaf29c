"""What images, documents and recordings cost. A link is never fetched."""

import base64
import io
import re
from collections.abc import Callable
from math import ceil

import imagesize

from ..apis.parts import Media
from ..tokens.families import Family

_UNSEEN_IMAGE = (1024, 1024)
_UNSEEN_RECORDING_TOKENS = 1000
_HEADER_CHARACTERS = 256 * 1024  # a JPEG's size comes after its thumbnail and colour profile
_PDF_PAGE = re.compile(rb"/Type\s{0,4}/Page\b")
_PDF_BYTES_PER_PAGE = 30_000  # for a file whose list of pages is compressed
# Ten tokens a second, at 16 kHz in 16 bits for WAV and 128 kbit/s for anything else.
_WAV_BYTES_PER_TOKEN, _COMPRESSED_BYTES_PER_TOKEN = 3200, 1600


def media_tokens(media: Media, family: Family, count: Callable[[str], int]) -> tuple[int, bool]:
    """The tokens, and whether we could see the size that they depend on."""
    if media.kind == "image":
        header = io.BytesIO(_inline_bytes(media.data, _HEADER_CHARACTERS))
        width, height = imagesize.get(header, exif_rotation=False)
        if 0 < width < 2**32 and 0 < height < 2**32:
            return _image_tokens(width, height, media.detail, family), True
        return _image_tokens(*_UNSEEN_IMAGE, media.detail, family), media.detail == "low"
    data = _inline_bytes(media.data, len(media.data))
    if media.kind == "recording":
        rate = _WAV_BYTES_PER_TOKEN if data.startswith(b"RIFF") else _COMPRESSED_BYTES_PER_TOKEN
        return ceil(len(data) / rate) or _UNSEEN_RECORDING_TOKENS, False
    if media.data.startswith(("data:text/", "data:application/json")):
        return count(data.decode(errors="replace")), True
    pages = len(_PDF_PAGE.findall(data)) or ceil(len(data) / _PDF_BYTES_PER_PAGE) or 1
    return pages * family.page_tokens, False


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
    if family.vendor == "anthropic":
        return min(ceil(width / 28) * ceil(height / 28), family.most_image_tokens)
    if family.image_tokens:
        return family.image_tokens
    if family.image_tiles:
        base, per_tile = family.image_tiles
        if detail == "low":
            return base
        scale = min(1, 2048 / max(width, height), 768 / min(width, height))
        return base + per_tile * ceil(width * scale / 512) * ceil(height * scale / 512)
    patches = {"low": 256, "high": family.high_patches}.get(str(detail), family.auto_patches)
    most = family.original_patches if detail == "original" else patches
    return ceil(family.patch_tokens * min(ceil(width / 32) * ceil(height / 32), most))
