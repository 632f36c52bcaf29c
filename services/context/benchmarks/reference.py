"""tiktoken: the reference for token counts, and the peer's tokenizer."""

import os
from functools import cache
from importlib.metadata import distribution

import tiktoken

_VOCABULARIES = "llama_index/core/_static/tiktoken_cache"


def tiktoken_counts(texts: list[str], encoding: str) -> list[int]:
    # Its batch call starts a thread pool each time, and is slower than this.
    encode = _load(encoding).encode_ordinary
    return [len(encode(text)) for text in texts]


@cache
def _load(encoding: str) -> tiktoken.Encoding:
    folder = distribution("llama-index-core").locate_file(_VOCABULARIES)
    os.environ["TIKTOKEN_CACHE_DIR"] = str(folder)
    return tiktoken.get_encoding(encoding)
