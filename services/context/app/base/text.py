"""Small rules about strings that must mean the same everywhere."""

import re
from hashlib import sha256
from pathlib import Path

BLANK_LINE = "\n\n"
UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_ID = re.compile(r"[A-Za-z0-9_.:/+=@-]{1,128}")
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def canonical(name: str) -> str:
    """The form in which roles, categories, modes and part types are compared."""
    return name.strip().lower()


def canonical_id(value: str) -> str:
    """Only a UUID is known to be the same id in any case."""
    return value.lower() if UUID.fullmatch(value) else value


def is_id(value: str) -> bool:
    return bool(_ID.fullmatch(value))


def as_id(value: str) -> str:
    """A caller's id is reported only if it looks like one."""
    return value if not value or is_id(value) else "(not an id)"


def has_lone_surrogate(text: str) -> bool:
    """Half of an emoji, for one. UTF-8 cannot carry it."""
    return bool(_SURROGATE.search(text))


def split_at_last_reminders(text: str) -> tuple[str, str]:
    """What comes before the `<system-reminder>` blocks that end it, and those blocks."""
    start, opener = len(text), "<system-reminder>"
    while (at := text.rfind(opener, 0, start)) >= 0:
        if not text[at:start].rstrip().endswith("</system-reminder>"):
            break
        start = at
    return text[:start], text[start:] and "\n" + text[start:]


def read_utf8(file: Path) -> str:
    """Raises OSError or ValueError."""
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{file.name} is in another encoding. Save it as UTF-8") from None


def directive_digest(directive: str) -> str:
    return digest(directive.encode(), 6).hex()


def digest(data: bytes, size: int = 8) -> bytes:
    """The same in every process and release, so it may be stored."""
    return sha256(data).digest()[:size]
