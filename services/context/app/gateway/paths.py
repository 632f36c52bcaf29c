"""What an HTTP path calls, however an upstream might read it.

Servers differ on case, percent-encoding, repeated slashes, dot segments and `;` parameters. So a
path is a chat call if any reading makes it one, and is harmless only if every reading does.
"""

import posixpath
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from ..apis import APIS
from ..apis.body import Body
from ..errors import ContextError

_MOST_DECODINGS = 3
_PATTERNS = [
    (api.name, re.compile(f"{path}$", re.IGNORECASE)) for api in APIS.values() for path in api.paths
]
# These generate no text, and so have no use for a directive. Any other path may.
_HARMLESS = re.compile(
    r"""(
        /(embed(dings)? | moderations | rerank | ocr | (de)?tokenize | content_provenance_checks)
        | /audio/(speech|transcriptions|translations|voices|voice_consents(/[\w-]+)?)
        | /realtime/transcription_sessions | /images/(generations|edits|variations)
        | /alpha/(search | (history|notes)(/\w+){0,3} (?<!/completions) (?<!/responses))
        | :((async)?batch)?embedContents?
        | (embedding|imagen|veo-|lyria)[^/]*:(predict|predictLongRunning|fetchPredictOperation)
        | (embed(dings?)?\b|rerank|stability\.|image-generator|nova-canvas)[^/]*/invoke
        | /count[_-]tokens(:rawPredict)? | :(count|compute)Tokens | /responses/input_tokens
        | /conversations(/[\w-]+(/items)?)? | /chat/completions/chatcmpl-[\w-]+ | [/:]cancel
        | /(v\d\w*|openai)/(
            files | uploads | vector_stores | videos | containers | skills | fine_tuning | vaults
            | cachedContents | fileSearchStores | memory_stores | organizations? | oauth
            | webhook_endpoints | user_profiles | tunnels
        )([/:][\w.-]+){0,5} (?<!/completions) (?<!/responses) (?<!/messages) (?<!generateContent)
    )$""",
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST = 4096  # characters at a path's end that are matched


class ChatPath(NamedTuple):
    api: str
    model: str
    is_certain: bool
    """If not, the path serves many vendors' models, and only the body can tell."""
    is_deployment: bool = False
    """Whether `model` is only the operator's name for it."""

    is_summary: bool = False
    is_chatgpts: bool = False
    """Whether it goes to ChatGPT's backend, which only a header tells."""

    def model_for(self, body: bytes) -> str:
        if self.is_chatgpts:  # whose rules differ from those of OpenAI's API
            with suppress(ContextError):
                return f"chatgpt/{Body(body).get('model', str)}"
        return "" if self.is_deployment and b'"model"' in body else self.model

    def takes(self, body: bytes) -> bool:
        return self.is_certain or APIS[self.api].claims(body)


def chat_path(path: str) -> ChatPath | None:
    if is_harmless(path):
        return None
    for reading in readings(path):
        for api, pattern in _PATTERNS:
            if found := pattern.search(reading):
                named = {group: name for group, name in found.groupdict().items() if name}
                is_summary = bool(named.pop("summary", ""))
                model = next(iter(named.values()), "")
                return ChatPath(
                    api, model, "any_model" not in named, "deployment" in named, is_summary
                )
    return None


def is_harmless(path: str) -> bool:
    return all(map(_HARMLESS.search, readings(path)))


def readings(path: str) -> list[str]:
    """The most likely comes first."""
    decodings = [re.split("[?#]", path)[0]]
    for _ in range(_MOST_DECODINGS):
        decodings.append(unquote(decodings[-1]))
    decodings.append(re.split("[?#\0]", decodings[-1])[0])
    found = []
    for decoded in dict.fromkeys([*decodings[1:], decodings[0]]):
        slashes = re.sub(r"[/\\]+", "/", f"/{decoded}")
        for plain in (slashes, re.sub(";[^/]*", "", slashes), slashes.partition(";")[0]):
            found += [posixpath.normpath(plain), plain]
    return list(dict.fromkeys(reading.rstrip("/ ")[-_LONGEST:] for reading in found))
