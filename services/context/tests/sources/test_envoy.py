"""Behind Envoy, the ids in the gRPC metadata choose what is looked up."""

import pytest

from tests.support.blocks import say
from tests.support.envoy import TOKEN, as_the_providers, envoy, with_metadata
from tests.support.http_server import post
from tests.support.provider import Provider
from tests.support.servers import Server
from tests.support.stores import AGENT, KEY, ORG, envelope

pytestmark = pytest.mark.slow

PATH, HI = "/v1/chat/completions", {"model": "gpt-4o", "messages": [say("user", "Hi")]}


def with_ids(config):
    return with_metadata(config, org_id=ORG, agent_id=AGENT)


def test_a_stored_directive_arrives_or_the_call_is_refused(redis, tmp_path):
    (routes := tmp_path / "routes.toml").write_text("")
    patient = dict.fromkeys(["timeout_ms", "deadline_ms", "directive_timeout_ms"], 3000)
    with (
        Server(
            routes_file=routes, redis_url=redis.url, grpc_service_token=TOKEN, **patient
        ) as server,
        as_the_providers(Provider(1000, 0)) as provider,
        envoy(tmp_path, server, provider, edit=with_ids) as url,
    ):
        redis.client.set(KEY, envelope(injection_mode="user_prepend"))
        assert post(url, PATH, HI)[0] == 200
        assert post(url, PATH, HI | {"messages": [say("system", "Hi")]})[0] == 400
        assert post(url, PATH, b"{")[0] == 400
        redis.client.set(KEY, "junk{")
        assert post(url, PATH, HI)[0] == 503
        redis.client.delete(KEY)
        assert post(url, PATH, HI)[0] == 503
        redis.client.set(KEY, envelope(""))  # which says that the agent has none
        assert post(url, PATH, HI)[0] == 200
    assert ["Be brief." in str(sent) for _, sent in provider.requests] == [True, False]
