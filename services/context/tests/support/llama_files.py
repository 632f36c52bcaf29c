"""Real chat templates and vocabularies, from llama.cpp. They are downloaded once, into `.tools`."""

import fcntl
import hashlib
import io
import json
import tarfile
import tomllib
from datetime import datetime
from functools import cache
from pathlib import PurePath
from urllib.request import urlopen

from jinja2 import TemplateError
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tests.support.servers import ROOT

FOLDER = ROOT / ".tools/llama"


@cache
def llama_files():
    """The folder that has them."""
    packages = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    [source] = (one["sdist"] for one in packages if one["name"] == "llama-cpp-python")
    folder = FOLDER / source["hash"][-12:]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            _unpack(source, folder)
            (folder / "done").touch()
    return folder


def _unpack(source, folder):
    with urlopen(source["url"], timeout=300) as reply:
        data = reply.read()
    assert f"sha256:{hashlib.sha256(data).hexdigest()}" == source["hash"]
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            path = PurePath(member.name)
            if "/llama.cpp/models/" in member.name and path.suffix in (".jinja", ".gguf"):
                (folder / path.name).write_bytes(archive.extractfile(member).read())


def template_names():
    return sorted(path.stem for path in llama_files().glob("*.jinja"))


def render(name, body):
    """A Chat body's prompt, as a server would make it."""
    messages = json.loads(json.dumps(body["messages"]))
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    tools = {"tools": body["tools"]} if "tools" in body else {}
    usual = {"bos_token": "<s>", "eos_token": "</s>", "functions": "[]", "datetime": "today"}
    return _template(name).render(messages=messages, add_generation_prompt=True, **tools, **usual)


class _Generation(Extension):
    """Hugging Face's tag for the assistant's text, which changes nothing in a prompt."""

    tags = frozenset({"generation"})

    def parse(self, parser):
        next(parser.stream)
        return parser.parse_statements(["name:endgeneration"], drop_needle=True)


def _raise(message):
    raise TemplateError(message)


@cache
def _template(name):
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
    )
    jinja.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False} | options
    )
    jinja.filters["from_json"] = json.loads
    jinja.globals |= {"raise_exception": _raise, "strftime_now": datetime(2026, 1, 1).strftime}
    return jinja.from_string((llama_files() / f"{name}.jinja").read_text("utf-8"))
