import pytest

from ibex_context.gateway.paths import chat_path, is_harmless

ARN = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-5-5"
VERTEX = "/v1/projects/p/locations/global/publishers"


@pytest.mark.parametrize(
    ("path", "api", "model"),
    [
        ("/openai/deployments/mine/chat/completions?api-version=1", "openai_chat", "mine"),
        ("/v1/responses", "openai_responses", ""),
        ("/v1/messages?beta=true", "anthropic_messages", ""),
        (f"{VERTEX}/anthropic/models/claude@1:streamRawPredict", "anthropic_messages", "claude@1"),
        (
            f"/model/{ARN.replace('/', '%2F')}/invoke-with-response-stream",
            "anthropic_messages",
            ARN,
        ),
        (f"/model/{ARN.replace(':', '%3A')}/converse-stream", "bedrock_converse", ARN),
        ("/v1beta/models/gemini-3:streamGenerateContent?alt=sse", "gemini", "gemini-3"),
        (f"{VERTEX}/google/models/gemini-3%3AgenerateContent", "gemini", "gemini-3"),
    ],
)
def test_a_path_gives_the_api_and_the_model(path, api, model):
    assert chat_path(path)[:3] == (api, model, True)


@pytest.mark.parametrize(
    "path",
    [
        "/v1/chat/completions/",
        "//v1//chat///completions",
        "/V1/Chat/Completions",
        "/v1/chat/%63ompletions",
        "/v1/chat%252Fcompletions",
        "/v1/chat\\completions",
        "/v1/embeddings/../chat/./completions",
        "/v1/files/%2e%2e/chat/completions",
        "/v1/chat;a=1/completions;b",
        "/v1/chat/completions;/../../embeddings",
        "/v1/chat/completions?/v1/embeddings",
        "/v1/chat/completions%3F/v1/embeddings",
        "/v1/chat/completions#/v1/embeddings",
        "/v1/organizations/acme/chat/completions",
    ],
)
def test_no_spelling_hides_a_chat_call(path):
    assert (chat_path(path).api, is_harmless(path)) == ("openai_chat", False)


@pytest.mark.parametrize(
    ("path", "harmless"),
    [
        ("/v1/embeddings", True),
        ("/v1/messages/count_tokens", True),
        ("/upload/v1beta/files", True),
        ("/v1beta/models/gemini-3:countTokens", True),
        ("/model/amazon.titan-embed-text-v2:0/invoke", True),
        (f"{VERTEX}/anthropic/models/count-tokens:rawPredict", True),
        ("/v1/moderations", True),
        ("/v1/audio/speech", True),
        ("/v1/audio/transcriptions", True),
        ("/v1/images/edits", True),
        ("/v1/vector_stores/vs_1/search", True),
        ("/v1/conversations/conv_1/items", True),
        ("/v1beta/cachedContents", True),
        ("/v1beta/models/imagen-4:predict", True),
        ("/model/stability.sd3-5-large-v1:0/invoke", True),
        ("/v1beta/models/text-bison:predict", False),
        ("/v1/realtime/client_secrets", False),
        ("/v1/threads/runs", False),
        ("/v1/chat/completions/chatcmpl-1", True),
        ("/v1/threads/t/runs/r/cancel", True),
        ("/v1/realtime/transcription_sessions", True),
        ("/api/embed", True),
        ("/v1/conversations/c/restart", False),
        ("/v1/containers/c/completions", False),
        ("/v1/completions", False),
        ("/v1/files/../completions", False),
        ("/openai/deployments/files/completions", False),
        ("/v1/messages/batches", False),
    ],
)
def test_other_paths(path, harmless):
    assert (chat_path(path), is_harmless(path)) == (None, harmless)


def test_on_a_path_that_many_vendors_share_the_body_decides():
    path = chat_path("/model/arn:aws:bedrock:us-east-1:1:application-inference-profile%2Fa/invoke")
    assert [path.takes(body) for body in (b'{"anthropic_version": 1}', b"{}")] == [True, False]
    assert not is_harmless("/model/endpoint%2Fembedded-assistant/invoke")
