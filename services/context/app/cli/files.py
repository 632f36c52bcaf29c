"""Opens the commands' files. An error says where, and quotes no value."""

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import pyzstd

from ..errors import CommandError

_UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {".gz": gzip.open, ".zst": pyzstd.open}


def name_of(file: str) -> str:
    return "standard input" if file == "-" else file


def files_in(paths: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Each once, with whether it was named, and not found in a folder."""
    seen = set()
    for path in paths:
        with reading(path):
            if not path:
                raise CommandError("a path is empty")
            is_folder = path != "-" and Path(path).is_dir()
            for file in _files_under(path) if is_folder else [path]:
                if (real := os.path.realpath(file)) not in seen:
                    seen.add(real)
                    yield file, Path(file) == Path(path)


def _files_under(folder: str) -> Iterator[str]:
    """Those that are not empty. What cannot be listed or looked up is given too, to fail later."""
    errors = list[OSError]()
    tree = os.walk(folder, onerror=errors.append)
    found = [Path(parent, name) for parent, _, names in tree for name in names]
    for one in sorted(found + [Path(error.filename) for error in errors]):
        with suppress(OSError):
            if not (one.is_dir() or (one.is_file() and one.stat().st_size)):
                continue
        yield str(one)


@contextmanager
def opened(file: str, errors: str = "strict") -> Iterator[tuple[TextIO, BinaryIO]]:
    """Its text, and the bytes that this comes from. `file` is a path, or `-` for standard input."""
    unpack = _UNPACKERS.get(Path(file).suffix.lower())
    with reading(file), sys.stdin.buffer if file == "-" else Path(file).open("rb") as stored:
        unpacked: Any = unpack(stored) if unpack else stored
        data = io.BufferedReader(unpacked)
        yield io.TextIOWrapper(data, json.detect_encoding(data.peek(4)), errors, newline=""), stored


def read_text(file: str) -> str:
    with opened(file) as (text, _):
        return text.read()


@contextmanager
def reading(file: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = error.strerror or "is not compressed as its name says"
    except (EOFError, zlib.error, pyzstd.ZstdError):
        problem = "is damaged, or is not compressed as its name says"
    except UnicodeDecodeError as error:
        problem = f"byte {error.start} is not valid {error.encoding.upper()}; save it as UTF-8"
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        problem = f"line {error.lineno}, column {error.colno} is not valid JSON: {cause}"
    except (RecursionError, ValueError):
        problem = "is nested too deeply, or has a number with too many digits"
    else:
        return
    raise CommandError(f"{name_of(file)}: {problem}")
