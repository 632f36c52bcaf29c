"""Every field of the proto is an option, and arrives from the client and from the command."""

import pytest

from ibex.context.v1 import context_pb2 as pb
from ibex_context import ScoredMemory
from ibex_context.chat.options import PrepareOptions
from ibex_context.cli import commands
from ibex_context.cli.arguments import parse_arguments
from ibex_context.client.requests import PrepareFields, prepare_request
from ibex_context.rpc.mapping import PrepareCodec
from ibex_context.service.job_settings import JobSettings
from ibex_context.settings import Settings

FIELDS = {
    field.name: field
    for message in (pb.PrepareChatRequest, pb.AssemblyOptions)
    for field in message.DESCRIPTOR.fields
    if field.name not in ("api", "body", "options", "principal_context")
}


def sample(name):
    if name == "memories":
        return [ScoredMemory("m", "M")]
    if FIELDS[name].is_repeated:
        return ["x"]
    return {bool: True, int: 7, str: "x"}[type(FIELDS[name].default_value)]


def arrived(request, name):
    codec = PrepareCodec(request.SerializeToString(), JobSettings.of(Settings()))
    if name in PrepareOptions.__annotations__:
        return codec.request().options.get(name)
    envelope = codec.envelope
    holders = (envelope.ids, envelope.lookups, envelope)
    return next(getattr(one, name) for one in holders if hasattr(one, name))


def test_the_options_are_the_protos_fields():
    assert PrepareFields.__annotations__.keys() == FIELDS.keys()


@pytest.mark.parametrize("name", FIELDS)
def test_a_field_arrives_from_the_client(name):
    assert not arrived(prepare_request({}, "openai_chat", {}), name)
    assert arrived(prepare_request({}, "openai_chat", {name: sample(name)}), name) == sample(name)


@pytest.mark.parametrize("name", FIELDS)
def test_a_field_arrives_from_the_command(name, monkeypatch, tmp_path):
    sent, file, value = [], tmp_path / "file.json", sample(name)
    file.write_text('[{"memory_id": "m", "content": "M"}]')
    monkeypatch.setattr(commands, "_run", lambda *call: sent.append(call[3]) or call[4]())
    given = [] if value is True else [str(file if name == "memories" else value).strip("[']")]
    args = parse_arguments(["prepare", str(file), f"--{name.replace('_', '-')}", *given])
    commands.COMMANDS["prepare"](args, Settings())
    assert arrived(sent[0], name) == value
