import codecs

import pytest

from ibex.context.v1 import context_pb2 as pb
from ibex_context.cli.request_file import read_request
from ibex_context.errors import CommandError

CLEAN = '{\n  "directive": "Réponds.\\n😀",\n  "toolSchemas": ["{}"],\n  "nonce": null\n}\n'


@pytest.fixture
def read(tmp_path):
    def reader(data):
        (tmp_path / "r.json").write_bytes(data)
        return read_request(str(tmp_path / "r.json"), pb.AssembleContextRequest)

    return reader


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
    ],
)
def test_files_as_windows_saves_them(read, mark, encoding, newline):
    request = read(mark + CLEAN.replace("\n", newline).encode(encoding))
    assert request == pb.AssembleContextRequest(directive="Réponds.\n😀", tool_schemas=["{}"])


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "line 1, column 1"),
        (b'{"directive": "s3cr3t\n"}', "line 1, column 22"),
        (b'{"directive": "s3cr3t\xe9"}', "byte 21 is not valid UTF-8"),
        (b'"s3cr3t"', "the request must be a JSON object, not a string"),
        (b'[{"role": "user"}]', "bare array of messages. Use `ibex-context prepare`"),
        (b'{"model": "m", "messages": []}', "provider's request body. Use `ibex-context prepare`"),
        (b'{"contents": []}', "provider's request body"),
        (b'{"directive": ["s3cr3t"]}', "found a list"),
        (b'{"memories": [{}, {"txt": "s3cr3t"}]}', "memories[1].txt is not a field of ScoredM"),
        (b'{"a\\nb": 1}', '"a\\nb" is not a field'),
        (b'{"memories": [{"score": "s3cr3t"}]}', "memories[0].score must be a number"),
        pytest.param(
            b'{"memories": [{"score": 1%s}]}' % (b"0" * 400), "must be a number", id="huge"
        ),
        (b'{"memories": "s3cr3t"}', "memories must be a list"),
        (b'{"memories": [null]}', "memories[0] must be a JSON object"),
        (b'{"tool_schemas": ["", {"s3cr3t": 1}]}', "tool_schemas[1] must be a string"),
        (b'{"directive": "s3cr3t\\ud800"}', "directive must be a string, with no lone surrogate"),
        (b'{"include_history": "s3cr3t"}', "include_history must be true or false"),
        (b'{"nonce": "a", "nonce": "b"}', "nonce is given twice"),
        (b'{"org_id": "a", "orgId": "b"}', "orgId is given twice"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_gets_one_line_that_says_where(read, data, said):
    with pytest.raises(CommandError) as caught:
        read(data)
    [line] = str(caught.value).splitlines()
    assert said in line
    assert "s3cr3t" not in line
