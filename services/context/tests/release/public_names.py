"""Prints, as JSON, the public names of whichever `ibex_context` it imports, with signatures."""

import importlib
import inspect
import json
import sys
import typing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import ibex_context
import ibex_context.client


def shown(value):
    return repr(value).partition(" at 0x")[0]


def parameters(function):
    """[name, kind, default] for each, with typed keywords spelt out. A required one has None."""
    for parameter in inspect.signature(function).parameters.values():
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            [keywords] = typing.get_args(parameter.annotation)
            yield from ([name, "KEYWORD_ONLY", "absent"] for name in keywords.__annotations__)
        else:
            default = None if parameter.default is parameter.empty else shown(parameter.default)
            yield [parameter.name, parameter.kind.name, default]


def describe(path, value):
    yield path, list(parameters(value)) if callable(value) else shown(value)
    if inspect.isclass(value):
        for name, member in inspect.getmembers(value):
            if not name.startswith("_") or name.endswith(("enter__", "exit__")):
                signature = parameters(member) if inspect.isfunction(member) else ()
                yield f"{path}.{name}", list(signature)


def modules():
    yield from (ibex_context, ibex_context.client)
    # LiteLLM can't be installed beside the server, and the callback's signatures don't need it.
    sys.modules["fastapi"] = SimpleNamespace(HTTPException=Exception)
    inner = ("utils", "anthropic_beta_headers_manager", "litellm_core_utils.redact_messages")
    for name in ("litellm", *(f"litellm.{one}" for one in inner)):
        sys.modules[name] = Mock()
    sys.modules["litellm.integrations.custom_logger"] = SimpleNamespace(CustomLogger=object)
    if Path(ibex_context.__file__).with_name("integrations").exists():
        yield importlib.import_module("ibex_context.integrations.litellm")


if __name__ == "__main__":
    names = {}
    for module in modules():
        for name in module.__all__:
            names.update(describe(f"{module.__name__}.{name}", getattr(module, name)))
    print(json.dumps(names))
