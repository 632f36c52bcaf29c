"""Runs a real coding agent through the gateway, set up as the manual says."""

import base64
import json
import os
import random
import re
import subprocess
from functools import partial
from itertools import pairwise
from pydoc_data.topics import topics
from typing import NamedTuple

from tests.agents.scripted import ScriptedProvider
from tests.support.envoy import SHIPPED, TOKEN, as_the_providers, envoy
from tests.support.servers import ROOT, Server, wait_for

PART_TOKENS, TASK = 4400, "'Read every part.'"
_WORDS = [w for w in re.findall("[a-z]{3,}", " ".join(topics.values())) if "summar" not in w]
_ENVIRONMENT = {
    "PATH": f"{ROOT}/.tools/agents/node_modules/.bin:{os.environ['PATH']}",
    "ANTHROPIC_API_KEY": "sk-ant-fake",
    "GEMINI_API_KEY": "AIzaFake",
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
}
_CLAIMS = {
    "exp": 4_000_000_000,
    "https://api.openai.com/auth": {"chatgpt_account_id": "a", "chatgpt_plan_type": "pro"},
}
_JWT = f"e30.{base64.urlsafe_b64encode(json.dumps(_CLAIMS).encode()).decode().rstrip('=')}.c2ln"
_TOKENS = {"id_token": _JWT, "access_token": _JWT, "refresh_token": "r", "account_id": "a"}
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
}
# What each agent's own sign-in would have left.
_HOME_FILES = {
    "Codex": {".codex/auth.json": {"OPENAI_API_KEY": "sk-fake"}},
    "Codex with a ChatGPT login": {
        ".codex/auth.json": {"tokens": _TOKENS, "last_refresh": "2099-01-01T00:00:00Z"}
    },
    "Gemini CLI": {".gemini/settings.json": _GEMINI_SETTINGS},
}
_CODEX = f"codex exec --skip-git-repo-check --sandbox danger-full-access {TASK}"
_COMMANDS = {
    "Claude Code": f"claude --print {TASK} --allowedTools Bash",
    "Codex": _CODEX,
    "Codex with a ChatGPT login": f"{_CODEX} --disable apps --disable plugins",
    "Gemini CLI": f"gemini --yolo --model gemini-3-flash-preview --prompt {TASK}",
    "opencode": f"opencode run --model anthropic/claude-haiku-4-5 {TASK}",
}


class Session(NamedTuple):
    status: int
    output: str
    errors: list
    """The lines that it showed which speak of one."""
    requests: list
    """That the provider got."""
    log: list
    """The server's line for each call."""
    calls: list
    """The path and status of each that Envoy got."""
    usage: list
    """The server's lines of the bill."""

    def steps_in_a_row(self):
        calls = [one for one in self.requests if one.kind != "side"]
        return [pair for pair in pairwise(calls) if {one.kind for one in pair} == {"step"}]


def recipes(agent):
    """Its set-up, and then what it needs under a limit, if anything."""
    page = (ROOT / "docs/agents.md").read_text()
    section = re.search(rf"^### {agent}\n(.*?)(?:^##|\Z)", page, re.MULTILINE | re.DOTALL)[1]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def run_session(
    folder,
    agent,
    setup,
    *,
    window,
    tokens,
    at_once,
    options="",
    flags="",
    prompts=1,
    first_calls=(),
    command="",
    again="{} --resume latest",
    provider_class=ScriptedProvider,
    prelude=None,
):
    """It reads `tokens` of files, `at_once` on each step. `options` join the shipped ones."""
    home, work, parts = folder / "home", folder / "work", tokens // PART_TOKENS + 1
    _write_files(home, work, agent, parts)
    options = f'[default]\ndirective = "Be brief."\n{options}'
    routes = (SHIPPED / "routes.toml").read_text().replace("[default]", options)
    (folder / "routes.toml").write_text(routes)
    with (
        as_the_providers(provider_class(window, parts, at_once, prompts, first_calls)) as provider,
        Server(
            routes_file=folder / "routes.toml", prelude=prelude, grpc_service_token=TOKEN
        ) as server,
        envoy(folder, server, provider, edit=partial(_with_access_log, folder / "access")) as url,
        (folder / "output").open("w") as output,
    ):
        command = f"{command or _COMMANDS[agent]} {flags}"
        script = f"{setup}\n{command}" + f" && {again.format(command)}" * (prompts - 1)
        done = subprocess.run(
            ["timeout", "400", "bash", "-c", script.replace("http://127.0.0.1:10000", url)],
            cwd=work,
            env=_ENVIRONMENT | {"HOME": str(home), "TMPDIR": str(work)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        billed = sum(one.kind != "too long" for one in provider.requests)
        wait_for(lambda: len(server.lines(event="usage")) >= billed)
        server.process.terminate()
        server.logged(event="stopped")
        log, usage = server.lines(event="request"), server.lines(event="usage")
    shown = (folder / "output").read_text()
    errors = re.findall(r"(?m)^.*(?:Error|ERROR)\b.*", shown)
    calls = [line.split() for line in (folder / "access").read_text().splitlines()]
    return Session(done.returncode, shown, errors, provider.requests, log, calls, usage)


def _with_access_log(file, config):
    kind = "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog"
    line = {"text_format_source": {"inline_string": "%REQ(:PATH)% %RESPONSE_CODE%\n"}}
    logs = [{"typed_config": {"@type": kind, "path": str(file), "log_format": line}}]
    return config.replace("access_log: #", f"access_log:\n{' ' * 18}- {json.dumps(logs[0])} #")


def _write_files(home, work, agent, parts):
    rng = random.Random(0)
    for folder in (home, work):
        folder.mkdir()
    for name, content in _HOME_FILES.get(agent, {}).items():
        (home / name).parent.mkdir()
        (home / name).write_text(json.dumps(content))
    if agent.startswith("Codex"):  # as it leaves it once a folder is trusted
        (home / ".codex/config.toml").write_text('[projects."/work"]\ntrust_level = "trusted"\n')
    for number in range(parts):
        lines = (" ".join(rng.choices(_WORDS, k=20)) for _ in range(200))
        (work / f"part_{number}.txt").write_text("\n".join([f"START OF PART {number}", *lines]))
