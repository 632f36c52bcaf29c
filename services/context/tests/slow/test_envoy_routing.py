"""The shipped Envoy config, with a mock for each provider: none sees another's credential."""

import re
from contextlib import ExitStack
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support.envoy import BRIEF, HOSTS, as_the_providers, envoy
from tests.support.http_server import HttpServer, post
from tests.support.servers import Server

pytestmark = pytest.mark.slow

OPENAI, ANTHROPIC, GOOGLE, CHATGPT = HOSTS
VERSION = {"anthropic-version": "2023-06-01"}
CHAT = {"messages": [{"role": "user", "content": "Hi"}]}
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
VERTEX = "/projects/p/locations/global/publishers"
# Whose each is, and how it is sent: as headers, or as a query.
CREDENTIALS = [
    (OPENAI, {"authorization": "Bearer sk-proj-SECRET"}),
    (ANTHROPIC, {"x-api-key": "sk-ant-SECRET"}),
    (ANTHROPIC, {"x-api-key": "sk-ant-SECRET", **VERSION}),
    (ANTHROPIC, {"authorization": "Bearer sk-ant-oat01-SECRET"}),
    (GOOGLE, {"x-goog-api-key": "AIzaSECRET"}),
    (GOOGLE, {"authorization": "Bearer ya29.SECRET"}),
    (GOOGLE, {"authorization": "Bearer ya29.SECRET", **VERSION}),
    (GOOGLE, "?alt=sse&key=SECRET"),
    ("AWS", {"authorization": "AWS4-HMAC-SHA256 Credential=SECRET", **VERSION}),
    ("AWS", {"authorization": "Bearer ABSKSECRET"}),
    ("AWS", {"x-api-key": "ABSKSECRET", **VERSION}),
    ("AWS", "?X-Amz-Credential=a&X-Amz-Signature=SECRET"),
    (OPENAI, {"authorization": "Bearer sk-SECRETT3BlbkFJ"}),
    ("no route", {"x-api-key": "sk-proj-SECRET", **VERSION}),
    ("no route", {"x-goog-api-key": "sk-proj-SECRET"}),
    ("Azure", {"api-key": "SECRET"}),
]
ELSEWHERE = [
    f"/v1{VERTEX}/google/models/m:generateContent",
    f"/v1beta1{VERTEX}/google/models/m:generateContent",
    f"/v1{VERTEX}/anthropic/models/m:rawPredict",
    "/v1/projects/p/locations/global/endpoints/openapi/chat/completions",
    "/v1/publishers/google/models/m:generateContent",
    "/model/m/converse",
    "/model/m/invoke",
    "/openai/deployments/d/chat/completions",
    "/v1/rerank",
    "/",
]
OWN = [
    ("/v1/chat/completions", OPENAI, {"authorization": "Bearer k"}),
    ("/v1/models/ft:gpt-4o:acme::1", OPENAI, {"authorization": "Bearer k"}),
    ("/v1/files", OPENAI, {"authorization": "Bearer k"}),
    ("/v1/models", CHATGPT, {"authorization": "Bearer k", "chatgpt-account-id": "a"}),
    ("/v1/messages", ANTHROPIC, {"x-api-key": "k"}),
    ("/v1/messages/count_tokens", ANTHROPIC, {"authorization": "Bearer k", **VERSION}),
    ("/v1/chat/completions", ANTHROPIC, {"authorization": "Bearer sk-ant-k"}),
    ("/v1/oauth/token", ANTHROPIC, {}),
    ("/v1/files", ANTHROPIC, {"x-api-key": "k", **VERSION}),
    ("/v1beta/models/m:generateContent", GOOGLE, {"x-goog-api-key": "k"}),
    ("/v1beta/openai/chat/completions", GOOGLE, {"authorization": "Bearer AIzak"}),
    ("/v1alpha/models/m:generateContent", GOOGLE, "?key=k"),
    ("/v1/models/m:generateContent", GOOGLE, {"authorization": "Bearer ya29.k"}),
    ("/v1/models", GOOGLE, "?key=k"),
    ("/upload/v1beta/files", GOOGLE, {"x-goog-api-key": "k"}),
]


class Mock(HttpServer):
    def __init__(self, host):
        self._host = host

    def answer(self, *_):
        return 200, "text/plain", self._host.encode()


@pytest.fixture(scope="module")
def receiver(tmp_path_factory):
    """Makes a call, and gives the host that got it, or else the status."""

    def send(path, credential, method="POST"):
        query, headers = (credential, {}) if isinstance(credential, str) else ("", credential)
        body = CONTENTS if "generateContent" in path else CHAT
        headers = {"authorization": None} | headers
        status, _, text = post(url, path + query, body, list(headers.items()), method)
        return text if status == 200 else status

    with ExitStack() as stack:
        mocks = {host: stack.enter_context(as_the_providers(Mock(host))) for host in HOSTS}
        server = stack.enter_context(Server(routes_file=BRIEF))
        url = stack.enter_context(envoy(tmp_path_factory.mktemp("envoy"), server, mocks))
        yield send


@pytest.mark.parametrize(("path", "host", "credential"), OWN)
def test_a_provider_gets_its_own_calls(receiver, path, host, credential):
    assert (
        receiver(path, credential, "GET" if "model" in path and "Con" not in path else "POST")
        == host
    )


@pytest.mark.parametrize(("owner", "credential"), CREDENTIALS)
def test_a_credential_reaches_no_one_but_its_owner(receiver, owner, credential):
    receivers = {receiver(path, credential, "GET") for path, _, _ in OWN}
    assert receivers == ({owner, 404} if owner in HOSTS else {404})


@pytest.mark.parametrize("path", ELSEWHERE)
def test_a_path_of_any_other_provider_gets_a_404(receiver, path):
    credentials = [{"authorization": "Bearer k"}, *(one for _, one in CREDENTIALS)]
    assert {receiver(path, credential) for credential in credentials} == {404}


@pytest.mark.parametrize(
    ("sdk", "host", "credential"),
    [(openai, OPENAI, {}), (anthropic, ANTHROPIC, VERSION)],
    ids=["openai", "anthropic"],
)
def test_every_resource_of_an_sdk_has_a_route(receiver, sdk, host, credential):
    files = Path(sdk.__file__).with_name("resources").rglob("*.py")
    names = {n for f in files for n in re.findall(r'"(?:/v1)?/([a-z_]+)[/?"]', f.read_text())}
    names -= {"projects"}  # Vertex has that path too
    assert len(names) > 10
    assert [name for name in names if receiver(f"/v1/{name}", credential, "GET") != host] == []
